"""Training text: conversations that the target wrote, and batches of them."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .seeds import PromptMix
from .settings import Settings
from .suites import Prompt
from .target import Target
from .writer import Enough, write

TEXT, ANSWER, USABLE = 0, 1, 2  # A token's role. A usable token is part of an answer and may anchor a block.
OVERLAP = 32  # Sharing this many tokens in a row with an excluded prompt, or all of a shorter one, is quoting it.
_SHORTEST_QUOTE = 6
_VARIED_SHARE, _VARIED_TEMPERATURE = 0.1, 0.7  # Some greedy conversations stray, so that the text has more variety.
_TOKENS_A_TURN = 160  # A low guess, so that a script seldom ends before its row does.
_LOOP = 12

# A part has `tokens` and `roles` [rows, length], and for each row the `openings`, which are the tokens before its
# first prompt, and whether it was `sampled` at temperature 1. That last key is optional in this format.
Part = dict[str, Tensor]


def write_part(
    target: Target, mix: PromptMix, excluded: Sequence[Prompt], settings: Settings, index: int, enough: Enough | None
) -> Part:
    """One batch of conversations, which depends on its index and not on the process that writes it."""
    rng = random.Random(f"{settings.seed} part {index}")
    torch.manual_seed(rng.getrandbits(62))
    rows = settings.parallel or target.rows_that_fit(settings.length)
    rows, turns = min(rows, settings.conversations or rows), max(2, settings.length // _TOKENS_A_TURN)
    chats = [[mix.draw(rng, index * rows + row) for _ in range(turns)] for row in range(rows)]
    draws = torch.rand(rows)
    sampled = draws >= 1 - settings.sampling
    heat = torch.where(sampled, 1.0, (draws < _VARIED_SHARE * (1 - settings.sampling)) * _VARIED_TEMPERATURE)
    tokens, answer = write(
        target, target.chat.scripts(chats, turns), settings.length, settings.max_tokens, heat, enough
    )
    usable = answer & answer.roll(-1, 1) & ~_looping(tokens)
    usable[:, -1] = False
    openings = target.chat.encode([target.chat.opening(prompts[0].system) for prompts in chats])
    keep = (usable.any(1) & ~overlapping(target, tokens, excluded)).cpu()
    return {
        "tokens": tokens.int().cpu()[keep],
        "roles": (answer.byte() + usable.byte()).cpu()[keep],
        "openings": torch.tensor([len(ids) for ids in openings])[keep],
        "sampled": sampled[keep],
    }


def _hashes(tokens: Tensor, span: int) -> Tensor:
    """A hash of the `span` tokens that start at each position."""
    hashes = torch.zeros_like(tokens)
    for offset in range(span):
        hashes += tokens.roll(-offset, -1) * (1 + 2 * random.Random(offset).getrandbits(38))
    return hashes


def _looping(tokens: Tensor) -> Tensor:
    """Positions whose next tokens have already come twice. Loops are easy, and would crowd out the rest."""
    ordered, order = _hashes(tokens, _LOOP).sort(dim=1, stable=True)
    third = torch.zeros_like(tokens, dtype=torch.bool)
    third[:, 2:] = ordered[:, 2:] == ordered[:, :-2]
    return torch.zeros_like(third).scatter(1, order, third)


def overlapping(target: Target, tokens: Tensor, prompts: Sequence[Prompt]) -> Tensor:
    """Which rows quote one of the prompts, as a target that has memorised a benchmark can."""
    encoded = target.chat.encode([turn for prompt in prompts for turn in prompt.turns])
    quoting = torch.zeros(len(tokens), dtype=torch.bool, device=tokens.device)
    for span in {min(len(ids), OVERLAP) for ids in encoded if len(ids) >= _SHORTEST_QUOTE}:
        flat = [token for ids in encoded if min(len(ids), OVERLAP) == span for token in [*ids, -1]]
        quoting |= torch.isin(_hashes(tokens, span), _hashes(tokens.new_tensor(flat), span)).any(1)
    return quoting


class Batch(NamedTuple):
    """Sequences [count, length] for the target. The drafter reads them end to end."""

    tokens: Tensor
    roles: Tensor
    positions: Tensor  # What the drafter takes each token's position to be.
    sampled: Tensor  # Whether the token teaches sampling, and not greedy decoding.


class Corpus:
    def __init__(self, parts: Sequence[Part], to_user: Sequence[int]) -> None:
        length = min(part["tokens"].shape[1] for part in parts)  # Processes that ran out of time stopped unevenly.
        self.tokens, self.roles = (
            torch.cat([part[name][:, :length] for part in parts]).numpy() for name in ("tokens", "roles")
        )
        self.openings = torch.cat([part["openings"] for part in parts]).numpy()
        sampled = [part.get("sampled", torch.zeros(len(part["tokens"]), dtype=torch.bool)) for part in parts]
        self.sampled = torch.cat(sampled).numpy()
        self.to_user = np.array(to_user)

    def __len__(self) -> int:
        return len(self.tokens)

    def answer_tokens(self) -> int:
        return int(np.count_nonzero(self.roles))

    def batch(self, rows: Sequence[int], join: int, reach: int, rng: random.Random) -> Batch:
        """Makes one chat of every `join` rows, so that the later ones come after a long history.

        Half of those chats skip positions between their rows, up to `reach`, to teach distances beyond their length.
        """
        shape = (len(rows) // join, join * self.tokens.shape[1])
        tokens, roles, sampled = (np.zeros(shape, kind) for kind in (np.int64, np.uint8, np.bool_))
        positions = np.tile(np.arange(shape[1]), (shape[0], 1))
        for chat in range(shape[0]):
            end, longest_skip = 0, max(0, reach - shape[1]) // max(1, join - 1) * rng.getrandbits(1)
            for row in rows[chat * join : (chat + 1) * join]:
                text, role = self.tokens[row], self.roles[row]
                if end:
                    text = np.concatenate([self.to_user, text[self.openings[row] :]])[: len(text)]
                    role = np.concatenate([np.zeros_like(self.to_user), role[self.openings[row] :]])[: len(text)]
                    positions[chat, end:] += rng.randint(0, longest_skip)
                tokens[chat, end : end + len(text)], roles[chat, end : end + len(text)] = text, role
                sampled[chat, end:] = self.sampled[row]
                end += len(text)
        return Batch(*(torch.from_numpy(array) for array in (tokens, roles, positions, sampled)))
