"""The masks and the loss, against their definitions."""

import math

import pytest
import torch

from specdec_train import objective
from specdec_train.attention import View
from specdec_train.checkpoint import new_drafter
from specdec_train.corpus import TEXT, USABLE, Batch
from specdec_train.objective import Objective, row_weights
from specdec_train.settings import Recipe
from specdec_train.target import Target
from specdec_train.writer import write


@pytest.mark.parametrize("window", [None, 200])
@pytest.mark.parametrize("seed", range(3))
def test_tiles_cover_the_mask_and_whole_ones_hide_nothing(seed: int, window: int | None) -> None:
    torch.manual_seed(seed)
    anchors = torch.randperm(1280)[:64].sort().values[None]
    view = View.of(anchors - anchors % 640, anchors, 1280, 16, window, causal=window is not None)
    tiles, mask = view.dense()[0, 0].view(8, 128, -1, 128), view.tiled()
    assert (tiles.any(3).any(1) <= mask.to_dense()[0, 0]).all()
    assert mask.full_kv_num_blocks is not None
    assert mask.full_kv_indices is not None
    for row, whole in enumerate(tiles.all(3).all(1)):
        listed = mask.full_kv_indices[0, 0, row, : mask.full_kv_num_blocks[0, 0, row]]
        assert listed.tolist() == whole.nonzero()[:, 0].tolist()


def test_pace_weights_are_the_published_sums() -> None:
    smoothed = [0.9, 0.75, 0.6]
    want = [sum(math.prod(smoothed[: m + 1]) for m in range(k, 3)) for k in range(3)]
    got = row_weights(torch.tensor([[0.8, 0.5, 0.2, 0.9]]), torch.tensor([[1, 1, 1, 0]]), Recipe())
    assert got[0].tolist() == pytest.approx([*want, 0])


@pytest.mark.parametrize(("likely", "tolerance"), [(300, 1e-3), (100, 0.03)])
def test_the_loss_is_that_of_each_block_alone(
    target: Target, monkeypatch: pytest.MonkeyPatch, likely: int, tolerance: float
) -> None:
    """Packing lets no block see its answer, another block or another row; a sampled softmax stays close."""
    monkeypatch.setattr(objective, "_LIKELY", likely)
    monkeypatch.setattr(objective, "_RANDOM", 100)
    torch.manual_seed(0)
    drafter = new_drafter(target, 2, 4)
    for weight in drafter.parameters():
        weight.data *= 10 if weight.ndim == 2 else 1  # So that attention matters.
    tokens, answer = write(target, [[5, 6, 7, -2, 299], [9, 8, 7, -2, 299]], 12, 12)
    assert answer[:, 3:].all()
    batch = Batch(tokens, torch.where(answer, USABLE, TEXT), torch.arange(12).expand(2, -1), torch.zeros_like(answer))
    got = Objective(target, 24)(drafter, batch, Recipe(weights="decay"), torch.Generator().manual_seed(0))

    total = weight_sum = 0.0
    for row, at in answer.nonzero().tolist():
        features = target.capture(tokens[row, None, :at], drafter.shape.taps)[0]
        context = drafter.read(features, drafter.rotation(torch.arange(at)[None]))
        rows, rotation = drafter.blocks(tokens[row, None, at, None], torch.tensor([[at]]))
        hidden = drafter(rows, rotation, context, [torch.ones(1, 1, 4, at + 4, dtype=torch.bool)] * 2)
        logits = (hidden[0, 0] @ target.head.T).detach().log_softmax(-1)
        for k, token in enumerate(tokens[row, at + 1 : at + 4]):
            total, weight_sum = total - math.exp(-k / 5) * float(logits[k, token]), weight_sum + math.exp(-k / 5)
    assert got.item() == pytest.approx(total / weight_sum, rel=tolerance)
