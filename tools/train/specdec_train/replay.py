"""Acceptance, measured by replaying a drafter against the target's answers."""

import random
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.attention import sdpa_kernel
from torch.nn.utils.rnn import pad_sequence

from .chat import ANSWER, ASK
from .drafter import Drafter
from .objective import precision
from .suites import Prompt
from .target import ANY_SHAPE_KERNELS, Target
from .writer import ASK_TOKENS, Enough, write

_VALUES = {"cuda": 1 << 30, "cpu": 1 << 25}  # Bounds the tapped states held at once, and the logits.
_SAMPLING_COPIES = 4  # A round at a temperature holds this many sets of logits.
_NOISY_TOKENS = 32  # specdec adds the target's noise to this many of a drafter's best tokens.


@dataclass(frozen=True)
class Record:
    prompt: list[int]
    answer: list[int]
    temperature: float = 0.0


@dataclass(frozen=True)
class Acceptance:
    rounds: int
    accepted: int

    @property
    def length(self) -> float:
        """Tokens a round, pooled over prompts."""
        return 1 + self.accepted / max(self.rounds, 1)

    @staticmethod
    def of(accepted_by_round: Sequence[Sequence[int]]) -> "Acceptance":
        return Acceptance(sum(map(len, accepted_by_round)), sum(map(sum, accepted_by_round)))


def record(
    target: Target,
    scripts: Sequence[Sequence[int]],
    max_tokens: int,
    temperatures: Sequence[float] | None = None,
    enough: Enough | None = None,
) -> list[Record]:
    """The target's answer to each script of one turn, which is greedy by default."""
    temperatures = temperatures or [0.0] * len(scripts)
    length = max(len(script) + ASK_TOKENS * script.count(ASK) for script in scripts) + max_tokens
    records, rows = [], target.rows_that_fit(length)
    for first in range(0, len(scripts), rows):
        heat = temperatures[first : first + rows]
        tokens, answer = write(target, scripts[first : first + rows], length, max_tokens, torch.tensor(heat), enough)
        for row, answered, temperature in zip(tokens.cpu(), answer.cpu(), heat, strict=True):
            records.append(Record(row[: int(answered.byte().argmax())].tolist(), row[answered].tolist(), temperature))
    return records


def after_history(
    target: Target, prompts: Sequence[Prompt], records: Sequence[Record], history: int
) -> list[list[int]]:
    """Scripts that ask each prompt again, after `history` tokens of the other prompts and their answers."""
    to_user, *openings = target.chat.encode([target.chat.to_user, *(target.chat.opening(p.system) for p in prompts)])
    questions = [each.prompt[len(opening) :] for each, opening in zip(records, openings, strict=True)]
    stops, scripts = target.stops.tolist(), []
    for index, opening in enumerate(openings):
        rng, earlier = random.Random(index), list(opening)
        while len(earlier) < history:
            other = (index + rng.randint(1, len(records) - 1)) % len(records)
            earlier += questions[other] + [token for token in records[other].answer if token not in stops] + to_user
        scripts.append([*earlier[:history], *to_user, *questions[index], ANSWER, *to_user])
    return scripts


def replay(target: Target, drafter: Drafter, records: Sequence[Record]) -> list[list[int]]:
    """The guesses accepted in each round of each answer. An answer's last token always counts as the target's."""
    longest = max(len(each.prompt) + len(each.answer) for each in records)
    copies = _SAMPLING_COPIES if any(each.temperature for each in records) else 1
    values = max(longest * drafter.fc.in_features, copies * drafter.shape.guesses * len(target.head))
    rows = max(1, _VALUES[target.device.type] // values)
    with torch.no_grad(), torch.compiler.set_stance("force_eager"), sdpa_kernel(ANY_SHAPE_KERNELS):
        chunks = [_rounds(target, drafter, records[first : first + rows]) for first in range(0, len(records), rows)]
    return [[count for count in row if count >= 0] for chunk in chunks for row in chunk.tolist()]


def _rounds(target: Target, drafter: Drafter, records: Sequence[Record]) -> Tensor:
    """Accepted guesses [records, rounds], with -1 once an answer has ended."""
    device = target.device
    tokens = pad_sequence([torch.tensor(each.prompt + each.answer) for each in records], batch_first=True).to(device)
    anchors = torch.tensor([[len(each.prompt)] for each in records], device=device)
    last = torch.tensor([[len(each.prompt) + len(each.answer) - 1] for each in records], device=device)
    length, ahead = tokens.shape[1], torch.arange(1, drafter.shape.guesses + 1, device=device)
    features, final = target.capture(tokens, drafter.shape.taps)
    before = final.roll(1, 1)  # The state that predicts each token.
    heat = torch.tensor([each.temperature for each in records], device=device)
    luck = pad_sequence([_luck(each) for each in records], batch_first=True).to(device)
    counts, head = [torch.full_like(anchors, -1)], drafter.head()
    with precision(target):
        context = drafter.read(features, drafter.rotation(torch.arange(length, device=device)[None]))
        while len(live := (anchors < last)[:, 0].nonzero()[:, 0]):
            at, text = anchors[live], tokens[live]
            blocks, rotation = drafter.blocks(text.gather(1, at), at)
            seen = [(keys[live], values[live]) for keys, values in context]
            rows = drafter(blocks, rotation, seen, drafter.masks(torch.zeros_like(at), at, length))[:, 0]
            # A guess counts only if those before it are right, so the text can stand for them.
            places = (at + ahead).clamp(max=length - 1)
            logits, written = drafter.following(rows, text.gather(1, places - 1)) @ head.T, text.gather(1, places)
            if bridge := drafter.shape.bridge:
                first = drafter.proposing(rows, text.gather(1, at)[:, 0]) @ head.T
                ids = first.topk(bridge.candidates).indices
                logits = torch.full_like(logits, -1e20).scatter(-1, ids, logits.gather(-1, ids))
            right = logits.argmax(-1) == written
            if len(hot := heat[live].nonzero()[:, 0]):
                where, temperature = (live[hot, None], places[hot]), heat[live[hot], None, None]
                theirs = before[where] @ target.head.T
                chances = agreement(theirs.float() / temperature, logits[hot].float() / temperature, written[hot])
                right[hot] = luck[where] < chances
            accepted = (right & (at + ahead < last[live])).cumprod(-1).sum(-1, keepdim=True)
            counts.append(torch.full_like(anchors, -1).index_copy(0, live, accepted))
            anchors[live] += accepted + 1
    return torch.cat(counts, 1)


def agreement(target: Tensor, drafter: Tensor, token: Tensor) -> Tensor:
    """The chance that the drafter's logits give `token`, if the same Gumbel noise made the target's give it.

    Both give x with chance 1 / Σ max(p/p(x), q/q(x)), and the target does with chance p(x).
    """
    best, ids = drafter.topk(min(_NOISY_TOKENS, drafter.shape[-1]))
    p, x = target.log_softmax(-1), token[..., None]
    rivals = (best - drafter.gather(-1, x) + p.gather(-1, x)).exp()
    return (ids == x).any(-1) / (1 + (rivals - p.gather(-1, ids).exp()).clamp(min=0).sum(-1))


def _luck(record: Record) -> Tensor:
    """A uniform number for each position. Every drafter gets the same, which steadies comparisons."""
    text = record.prompt + record.answer
    return torch.rand(len(text), generator=torch.Generator().manual_seed(zlib.crc32(repr(text).encode())))
