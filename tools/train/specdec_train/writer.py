"""The target plays out scripts, completing prompts and answering them."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from .chat import ANSWER, ASK, DONE
from .target import Target, fused

ASK_TEMPERATURE, ASK_TOKENS = 0.85, 120

Enough = Callable[[Tensor], bool]  # Given which tokens so far are answers, whether to stop there.


def write(
    target: Target,
    scripts: Sequence[Sequence[int]],
    length: int,
    max_tokens: int,
    heat: Tensor | None = None,
    enough: Enough | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns tokens [rows, length] and which of them are answers. `heat` is each row's temperature for answers.

    All rows advance together, each reading its script or writing. That needs no padding and no mask, so it suits
    recurrent targets too. A mark ends when the target stops, writes the script's next token or runs out of tokens.
    """
    padded = np.full((len(scripts), length + 2), DONE, dtype=np.int64)
    for row, ids in zip(padded, scripts, strict=True):
        row[: min(len(ids), len(row))] = ids[: len(row)]
    script = torch.from_numpy(padded).to(target.device)
    heat = torch.zeros(len(script), device=target.device) if heat is None else heat.to(target.device)
    given = max(1, min(int((script >= 0).all(0).cumprod(0).sum()), length))
    tokens = torch.where(torch.arange(length, device=target.device) < given, script[:, :length], -1)
    tokens = torch.where(tokens < 0, target.stops[0], tokens)
    answer = torch.zeros_like(tokens, dtype=torch.bool)
    cursor = torch.full((len(script),), given, device=target.device) * (script[:, 0] >= 0)
    written, states, fed = torch.zeros_like(cursor), target.new_cache(length), 0
    sample = fused(_sample, target.device) if heat.any() or (script == ASK).any() else _greedy
    closers, ends = _endings(target, script)
    for position in range(given, length):
        due, closer = script.gather(1, torch.stack([cursor, cursor + 1], 1).clamp(max=length + 1)).unbind(1)
        if position % 32 == 0 and (due == DONE).all():
            break
        if enough and enough(answer[:, :position]):
            return tokens[:, :position], answer[:, :position]
        hidden, fed = target.step(tokens[:, fed:position], states).contiguous(), position
        asking, answering = due == ASK, due == ANSWER
        token = sample(hidden, target.head, torch.where(asking, ASK_TEMPERATURE, heat))
        spent = written >= torch.where(asking, ASK_TOKENS, max_tokens)
        ending = ends[(closer[:, None] > closers).sum(1), token]
        stopped = (token[:, None] == target.stops).any(1) | (asking & ending)
        closing = (asking | answering) & (spent | stopped)
        token = torch.where(closing, closer, torch.where(asking | answering, token, due))
        tokens[:, position] = torch.where(token < 0, target.stops[0], token)
        answer[:, position] = answering & ~spent
        cursor += (due >= 0) + 2 * closing
        written = (written + 1) * ((asking | answering) & ~closing)
    return tokens, answer


def _endings(target: Target, script: Tensor) -> tuple[Tensor, Tensor]:
    """The tokens that follow holes in prompts, sorted, and for each (and one more) which tokens end the hole."""
    closers = script[:, 1:][script[:, :-1] == ASK].unique()
    ends = torch.zeros(len(closers) + 1, len(target.head), dtype=torch.bool)
    for row, closer in zip(ends, closers.tolist(), strict=False):
        row[target.chat.endings(closer)] = True
    return closers, ends.to(target.device)


def _greedy(hidden: Tensor, head: Tensor, _: Tensor) -> Tensor:
    return (hidden @ head.T).argmax(-1)


def _sample(hidden: Tensor, head: Tensor, temperature: Tensor) -> Tensor:
    logits = (hidden @ head.T).float()
    gumbel = -torch.log(-torch.log(torch.rand_like(logits).clamp(1e-9, 1 - 1e-7)))
    return (logits + temperature[:, None] * gumbel).argmax(-1)
