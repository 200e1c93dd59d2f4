"""Acceptance, measured by replaying a drafter against the target's greedy answers."""

import random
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

_FEATURE_VALUES = {"cuda": 1 << 30, "cpu": 1 << 25}  # Bounds the tapped states held at once.


@dataclass(frozen=True)
class Record:
    prompt: list[int]
    answer: list[int]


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
    target: Target, scripts: Sequence[Sequence[int]], max_tokens: int, enough: Enough | None = None
) -> list[Record]:
    """The target's greedy answer to each script of one turn."""
    length = max(len(script) + ASK_TOKENS * script.count(ASK) for script in scripts) + max_tokens
    records, rows = [], target.rows_that_fit(length)
    for first in range(0, len(scripts), rows):
        tokens, answer = write(target, scripts[first : first + rows], length, max_tokens, enough=enough)
        for row, answered in zip(tokens.cpu(), answer.cpu(), strict=True):
            records.append(Record(row[: int(answered.byte().argmax())].tolist(), row[answered].tolist()))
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
    rows = max(1, _FEATURE_VALUES[target.device.type] // (longest * drafter.fc.in_features))
    with torch.no_grad(), torch.compiler.set_stance("force_eager"), sdpa_kernel(ANY_SHAPE_KERNELS):
        chunks = [_rounds(target, drafter, records[first : first + rows]) for first in range(0, len(records), rows)]
    return [[count for count in row if count >= 0] for chunk in chunks for row in chunk.tolist()]


def _rounds(target: Target, drafter: Drafter, records: Sequence[Record]) -> Tensor:
    """Accepted guesses [records, rounds], with -1 once an answer has ended."""
    device = target.device
    tokens = pad_sequence([torch.tensor(each.prompt + each.answer) for each in records], batch_first=True).to(device)
    anchors = torch.tensor([[len(each.prompt)] for each in records], device=device)
    last = torch.tensor([[len(each.prompt) + len(each.answer) - 1] for each in records], device=device)
    length, ahead = tokens.shape[1], torch.arange(1, drafter.shape.block, device=device)
    features = target.capture(tokens, drafter.shape.taps)[0]
    counts = [torch.full_like(anchors, -1)]
    with precision(target):
        context = drafter.read(features, drafter.rotation(torch.arange(length, device=device)[None]))
        while len(live := (anchors < last)[:, 0].nonzero()[:, 0]):
            at, text = anchors[live], tokens[live]
            rows, rotation = drafter.blocks(target.embedding, text.gather(1, at), at)
            seen = [(keys[live], values[live]) for keys, values in context]
            hidden = drafter(rows, rotation, seen, drafter.masks(torch.zeros_like(at), at, length))[:, 0]
            right = (hidden @ target.head.T).argmax(-1) == text.gather(1, (at + ahead).clamp(max=length - 1))
            accepted = (right & (at + ahead < last[live])).cumprod(-1).sum(-1, keepdim=True)
            counts.append(torch.full_like(anchors, -1).index_copy(0, live, accepted))
            anchors[live] += accepted + 1
    return torch.cat(counts, 1)
