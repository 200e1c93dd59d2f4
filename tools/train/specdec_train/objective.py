"""The loss of one batch."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .attention import Mask
from .corpus import TEXT, USABLE, Batch
from .drafter import Drafter, Rotation
from .settings import Recipe
from .target import Target, fused

_LABELS, _BUCKETS = 8, 512
_LIKELY, _RANDOM = 8192, 4096  # The softmax runs over this many tokens, not the whole vocabulary.


def precision(target: Target) -> torch.autocast:
    """Makes the drafter's F32 parameters compute in the target's format."""
    return torch.autocast(target.device.type, torch.bfloat16, enabled=target.dtype == torch.bfloat16)


class Guesses(NamedTuple):
    """What each guess [blocks, guesses] is judged by."""

    at: Tensor  # Its position in the batch.
    previous: Tensor  # The token before it.
    best: Tensor  # The target's best token there.


class Objective:
    def __init__(self, target: Target, anchors: int) -> None:
        self.target, self.anchors = target, anchors

    def __call__(self, drafter: Drafter, batch: Batch, recipe: Recipe, noise: torch.Generator) -> Tensor:
        device, length = self.target.device, batch.tokens.shape[1]
        tokens, roles, positions, sampled = (_send(tensor, device) for tensor in batch)
        features, final = self.target.capture(tokens.view(-1, length), drafter.shape.taps)
        before = final.flatten(0, 1).roll(1, 0)  # The state that predicts each token.
        logits, ids, on_course, likelihood = fused(_teach, device)(before, self.target.head, tokens)
        anchors = self._choose_anchors(roles, logits, recipe.focus, noise)
        vocabulary, bias, known = _shortlist(len(self.target.head), tokens, ids, logits, noise)
        labels = _labels(logits.masked_fill(~known[ids], -1e20), ids, tokens, sampled, recipe.distill)

        at = anchors[:, None] + torch.arange(1, drafter.shape.guesses + 1, device=device)
        inside, at = at < len(tokens), at.clamp(max=len(tokens) - 1)
        counted = (inside & (roles[at] != TEXT) & (roles[anchors, None] == USABLE)).cumprod(-1)
        # A greedy label is right only as far as the target would itself have written the text before it.
        counted = counted * _product_before(on_course.masked_fill(sampled, 1)[at])

        starts = anchors - anchors % length
        masks = drafter.masks(starts[None], anchors[None], len(tokens), tiled=device.type == "cuda")
        blocks, rotation = drafter.blocks(tokens[None, anchors], positions[None, anchors])
        context = features.flatten(0, 1)[None], drafter.rotation(positions[None])
        wanted, written = fused(_head_rows, device)(drafter, *labels, tokens)
        guesses = Guesses(at, tokens[at - 1], ids[at, 0])
        with precision(self.target):
            entropies, chances, proposing, doubts, right = fused(_score, device)(
                drafter, context, blocks, rotation, masks, vocabulary, bias, wanted, written, guesses
            )
        # A sampled token x is accepted with chance min(1, q(x)/p(x)), whose mean is 1 less the total variation.
        chances = (chances - likelihood.masked_fill(~sampled, 0)[at]).clamp(max=0).exp()
        overlaps = torch.where(sampled[at], chances, (-entropies).clamp(max=0).exp())  # Greedy text strays from labels.
        losses = (1 - recipe.variation) * entropies + recipe.variation * 2 * (1 - overlaps) + proposing
        # A guess's weight grows with its own chance, so those weights would make the confidence head too sure.
        reached = counted * _product_before(right)
        return _mean(losses, row_weights(chances.detach(), counted, recipe)) + _mean(doubts, reached)

    def _choose_anchors(self, roles: Tensor, logits: Tensor, focus: float, noise: torch.Generator) -> Tensor:
        """A real round starts at a token that the drafter missed, so `focus` favours those the target is unsure of."""
        odds = (roles == USABLE) * (1 + focus * (1 - logits.softmax(-1)[:, 0]))
        race = odds / (torch.empty_like(odds).exponential_(generator=noise) + 1e-9)
        return race.topk(min(self.anchors, len(race))).indices.sort().values


def _product_before(chances: Tensor) -> Tensor:
    """For each guess of each block, the product of the chances of those before it."""
    return F.pad(chances[:, :-1], (1, 0), value=1.0).cumprod(-1)


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)


def _send(tensor: Tensor, device: torch.device) -> Tensor:
    """Flattens and copies. From pinned memory a copy does not wait for the GPU's earlier work."""
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True).flatten()


def row_weights(chances: Tensor, counted: Tensor, recipe: Recipe) -> Tensor:
    """How much each guess of each block matters, given the drafter's chance of getting it right."""
    if recipe.weights == "decay":
        return counted * torch.exp(-torch.arange(chances.shape[1], device=chances.device) / 5)
    # D-PACE (arXiv 2605.18810): a guess's share of the block's expected length.
    reached = (recipe.smoothing + (1 - recipe.smoothing) * chances).cumprod(-1) * counted
    shares = reached.flip(-1).cumsum(-1).flip(-1)
    # Few rounds start in easy text, since each goes far; `balance` weighs blocks accordingly.
    return shares / (1 + shares[:, :1]) ** recipe.balance


def _teach(hidden: Tensor, head: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The target's best logits and their ids, each token's probability relative to the best, and its log-probability.

    Taking the best of each bucket of ids first is one pass over the logits, and rarely loses a runner-up.
    """
    logits = hidden @ head.T
    padded = F.pad(logits, (0, -logits.shape[1] % _BUCKETS), value=-math.inf)
    peaks, laps = padded.unflatten(1, (-1, _BUCKETS)).max(1)
    best, buckets = peaks.float().topk(_LABELS)
    ids = laps.gather(1, buckets) * _BUCKETS + buckets
    written = logits.gather(1, tokens[:, None])[:, 0].float()
    return best, ids, (written - best[:, 0]).exp(), written - logits.float().logsumexp(-1)


def _labels(logits: Tensor, ids: Tensor, tokens: Tensor, sampled: Tensor, distill: float) -> tuple[Tensor, Tensor]:
    """Each position's label, as tokens and their shares.

    A sampled token from outside the best few is its own label. The mean label is then the target's whole distribution.
    """
    shares = (logits / torch.where(sampled, 1.0, max(distill, 1e-6))[:, None]).softmax(-1)
    outside = (sampled & (ids != tokens[:, None]).all(1))[:, None]
    return torch.cat([ids, tokens[:, None]], 1), torch.cat([shares * ~outside, outside], 1)


def _shortlist(
    size: int, tokens: Tensor, ids: Tensor, logits: Tensor, noise: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """The tokens likely in this batch and a sample of the rest, the bias that lets the sample stand for all the rest,
    and which ids are among the likely."""
    device = tokens.device
    if size <= _LIKELY + _RANDOM:
        every = torch.arange(size, device=device)
        return every, torch.zeros(size, device=device), every >= 0
    mass = torch.zeros(size, device=device).index_add_(0, ids.flatten(), logits.softmax(-1).flatten())
    likely = mass.index_add_(0, tokens, torch.ones_like(logits[:, 0])).topk(_LIKELY).indices
    known = torch.zeros(size, dtype=torch.bool, device=device).index_fill_(0, likely, True)
    others = (torch.rand(size, device=device, generator=noise) - known.float()).topk(_RANDOM).indices
    bias = (torch.arange(_LIKELY + _RANDOM, device=device) >= _LIKELY) * math.log((size - _LIKELY) / _RANDOM)
    return torch.cat([likely, others]), bias, known


def _head_rows(drafter: Drafter, ids: Tensor, shares: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """For each position, the mean row of its label, and the row of the token that was written."""
    return (drafter.head(ids) * shares[..., None]).sum(1), drafter.head(tokens)


def _score(
    drafter: Drafter,
    context: tuple[Tensor, Rotation],
    blocks: Tensor,
    rotation: Rotation,
    masks: list[Mask],
    vocabulary: Tensor,
    bias: Tensor,
    wanted: Tensor,
    written: Tensor,
    guesses: Guesses,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Each guess's cross entropy and its log-probability of the token written there, the cross entropy of a DSpine's
    candidates, and a confidence head's loss and label.

    Logits are linear in the head, so one product with the labels' mean row, `wanted`, covers a whole soft label.
    """
    rows, head = drafter(blocks, rotation, drafter.read(*context), masks)[0], drafter.head(vocabulary)
    hidden = drafter.following(rows, guesses.previous)
    logits = F.linear(hidden, head).float()
    total = (logits + bias).logsumexp(-1)
    proposing, doubts, right = (torch.zeros_like(total) for _ in range(3))
    if drafter.bridge is not None:
        first = drafter.proposing(rows, guesses.previous[:, 0])
        proposing = (F.linear(first, head).float() + bias).logsumexp(-1) - (first * wanted[guesses.at]).sum(-1)
    if drafter.confidence_head is not None:  # It only watches, so that it costs the guesses nothing.
        right = (vocabulary[logits.argmax(-1)] == guesses.best).float()
        doubts = F.binary_cross_entropy_with_logits(drafter.confidence_head(hidden.detach()), right, reduction="none")
    entropies = total - (hidden * wanted[guesses.at]).sum(-1)
    return entropies, (hidden * written[guesses.at]).sum(-1) - total, proposing, doubts, right
