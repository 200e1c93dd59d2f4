"""A drafter, its optimisers, and one step of training."""

import random
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .corpus import Batch, Corpus
from .drafter import Drafter
from .muon import Float32Muon
from .objective import Objective
from .settings import Recipe, Settings
from .target import Target
from .team import Team

_WARM_UP_STEPS, _DECAY_SHARE = 100, 0.8
_CODE_RATE = 8  # A Markov head's first table has entries of about 1, so it needs larger steps than other weights.
_BATCH_VALUES = 12 << 20  # Tokens times hidden size in a GPU's default batch.


def schedule(step: int, done: float) -> float:
    """The share of the peak rate: a short warm-up, a plateau, then a straight line down to nothing."""
    warm = max((step + 1) / _WARM_UP_STEPS, done * 10)
    return max(0.0, min(warm, 1.0, (1 - done) / _DECAY_SHARE))


@lru_cache(maxsize=2)
def _order(size: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(size)


class Learner:
    """A step's batches depend only on the seed and the step, so any number of processes train the same model."""

    def __init__(
        self,
        drafter: Drafter,
        target: Target,
        corpus: Corpus,
        settings: Settings,
        team: Team,
        batches: int,
        anchors: int,
    ) -> None:
        self.drafter, self.target, self.corpus, self.settings, self.team = drafter, target, corpus, settings, team
        fitting = _BATCH_VALUES // (settings.length * drafter.shape.hidden) if target.device.type == "cuda" else 0
        self.rows = settings.rows or max(1, fitting // settings.join) * settings.join
        self.batches = batches
        self.objective = Objective(target, self.rows * anchors)
        self.noise = torch.Generator(target.device)
        matrices, others, codes = [], [], []
        for name, weight in drafter.named_parameters():
            if "markov_w1" in name:
                codes.append(weight)
            elif weight.ndim == 1 or "_head" in name or "codebook" in name:
                others.append(weight)  # Muon suits neither a vector nor a table, whose rows are learnt one by one.
            else:
                matrices.append(weight)
        groups: list[dict[str, Any]] = [{"params": others}, *([{"params": codes, "gain": _CODE_RATE}] if codes else [])]
        muon = torch.optim.Muon if target.device.type == "cuda" else Float32Muon
        self.optimizers = [
            muon(matrices, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(groups, weight_decay=0.0),
        ]

    def _batch(self, index: int, long_share: float) -> Batch:
        settings, size = self.settings, len(self.corpus)
        rng = random.Random(f"{settings.seed} batch {index}")
        self.noise.manual_seed(rng.getrandbits(62))
        places = range(index * self.rows, (index + 1) * self.rows)
        rows = [_order(size, settings.seed, place // size)[place % size] for place in places]
        limit = self.target.config.max_position_embeddings
        long = rng.random() < long_share and settings.join * settings.length <= limit
        return self.corpus.batch(rows, settings.join if long else 1, min(settings.reach, limit), rng)

    @torch.no_grad()
    def scale_features(self, keep_function: bool) -> None:
        """A few channels of a residual stream are huge, so each is scaled to unit size. Saving folds that into fc."""
        tokens = self._batch(0, 0.0).tokens.to(self.target.device)
        features = self.target.capture(tokens, self.drafter.shape.taps)[0][:, 8:]  # The first tokens are outliers.
        scale = self.team.agree(features.float().square().mean((0, 1)).clamp(min=1e-12).rsqrt().cpu())
        self.drafter.feature_scale.copy_(scale)
        if keep_function:
            self.drafter.fc.weight /= self.drafter.feature_scale

    def step(self, step: int, rate: float, recipe: Recipe, long_share: float) -> Tensor:
        """Returns the loss, without waiting for the device."""
        total = torch.zeros((), device=self.target.device)
        for index in range(step * self.batches + self.team.rank, (step + 1) * self.batches, self.team.size):
            batch = self._batch(index, long_share)
            loss = self.objective(self.drafter, batch, recipe, self.noise) / self.batches
            loss.backward()
            total += loss.detach()
        if self.team.rank >= self.batches:  # A process without a batch still takes part in the sum.
            for weight in self.drafter.parameters():
                weight.grad = torch.zeros_like(weight)
        self.team.add_up([total, *(weight.grad for weight in self.drafter.parameters() if weight.grad is not None)])
        # The confidence head's gradient must not scale the others.
        guessing = [weight for name, weight in self.drafter.named_parameters() if "confidence_head" not in name]
        torch.nn.utils.clip_grad_norm_(guessing, 1.0)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate * group.get("gain", 1)
            optimizer.step()
            optimizer.zero_grad()
        return total

    def state(self) -> list[dict[str, Any]]:
        return [self.drafter.state_dict(), *(optimizer.state_dict() for optimizer in self.optimizers)]

    def restore(self, state: list[dict[str, Any]]) -> None:
        self.drafter.load_state_dict(state[0])
        for optimizer, saved in zip(self.optimizers, state[1:], strict=True):
            optimizer.load_state_dict(saved)
