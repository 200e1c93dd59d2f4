"""The masks and the loss, against their definitions."""

import math
from functools import partial
from pathlib import Path

import pytest
import torch

from specdec_train import objective
from specdec_train.attention import View
from specdec_train.checkpoint import new_drafter, starting_drafter
from specdec_train.corpus import TEXT, USABLE, Batch
from specdec_train.drafter import Drafter
from specdec_train.objective import Objective, row_weights
from specdec_train.settings import Recipe, Settings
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
        logits = (drafter.norm(hidden[0, 0]) @ target.head.T).detach().log_softmax(-1)
        for k, token in enumerate(tokens[row, at + 1 : at + 4]):
            total, weight_sum = total - math.exp(-k / 5) * float(logits[k, token]), weight_sum + math.exp(-k / 5)
    assert got.item() == pytest.approx(total / weight_sum, rel=tolerance)


def new_dspark(target: Target, kind: str = "dspark") -> Drafter:
    torch.manual_seed(0)
    return starting_drafter(Settings(kind=kind, rank=4, layers=1 + (kind == "dspine"), block=4), target)


def answers(tokens: torch.Tensor, sampled: bool = False) -> Batch:
    """A batch in which every token after the third is part of an answer."""
    positions = torch.arange(tokens.shape[1]).expand_as(tokens)
    return Batch(tokens, torch.where(positions >= 3, USABLE, TEXT), positions, torch.full(tokens.shape, sampled))


def block_logits(target: Target, drafter: Drafter, text: torch.Tensor, at: int) -> torch.Tensor:
    """Those of one block alone, for as many guesses as the text has tokens."""
    context = drafter.read(
        target.capture(text[None, :at], drafter.shape.taps)[0], drafter.rotation(torch.arange(at)[None])
    )
    rows, rotation = drafter.blocks(text[None, at, None], torch.tensor([[at]]))
    hidden = drafter(rows, rotation, context, [torch.ones(1, 1, rows.shape[1], at + rows.shape[1], dtype=torch.bool)])
    previous = text[at:-1][: drafter.shape.guesses]
    return (drafter.following(hidden[0, 0, : len(previous)], previous) @ drafter.head().T).detach()


def test_confidence_learns_how_often_a_reached_guess_is_right(target: Target) -> None:
    drafter, tokens = new_dspark(target), write(target, [[n, 6, 7, -2, 299] for n in range(8)], 12, 12)[0]
    assert drafter.confidence_head
    optimizer = torch.optim.Adam(drafter.parameters(), 0.01)
    loss = partial(Objective(target, 96), drafter, answers(tokens), Recipe(), torch.Generator())
    for _ in range(8):
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()
    outcomes: list[bool] = []
    for text in tokens:
        for at in range(3, 11):
            right = (block_logits(target, drafter, text, at).argmax(-1) == text[at + 1 : at + 4]).tolist()
            outcomes += right[: [*right, False].index(False) + 1]
    share = sum(outcomes) / len(outcomes)
    assert 0.2 < share < 0.9
    torch.nn.init.zeros_(drafter.confidence_head.proj.weight)
    torch.nn.init.constant_(drafter.confidence_head.proj.bias, math.log(share / (1 - share)))
    loss().backward()
    assert float(drafter.confidence_head.proj.bias.grad) == pytest.approx(0, abs=1e-3)  # type: ignore


@pytest.mark.parametrize("sampled", [False, True])
def test_variation_is_the_distance_from_the_label(target: Target, sampled: bool) -> None:
    """The one guess is scored for every token that might stand there, since greedy text strays too."""
    torch.manual_seed(0)
    drafter, text = new_drafter(target, 1, 2), torch.tensor([5, 6, 7, 8, 0])
    p = (target.capture(text[None, :4], [0])[1][0, -1] @ target.head.T).softmax(-1)
    q = block_logits(target, drafter, text, 3)[0].softmax(-1)
    tokens = torch.cat([text[:4].expand(300, -1), torch.arange(300)[:, None]], 1)
    loss = partial(Objective(target, 2), drafter, recipe=Recipe(variation=1), noise=torch.Generator())
    with torch.no_grad():
        mean = p @ torch.stack([loss(answers(row[None], sampled)) for row in tokens])
    label = p if sampled else torch.eye(300)[p.argmax()]
    assert float(mean) == pytest.approx(float((label - q).abs().sum()), rel=1e-4)


@pytest.mark.parametrize("kind", ["dspark", "dspine"])
def test_the_loss_compiles_whole_and_once_in_bf16(model: Path, monkeypatch: pytest.MonkeyPatch, kind: str) -> None:
    """This is as near to a GPU's path as a CPU gets."""
    target = Target(str(model), torch.device("cpu"), torch.bfloat16)
    drafter, tokens = new_dspark(target, kind), torch.randint(20, (4, 12))
    assert drafter.head().dtype == torch.bfloat16  # Or else measuring would convert all of it in every round.
    loss = partial(Objective(target, 16), drafter)
    eager = loss(answers(tokens), Recipe(), torch.Generator())
    monkeypatch.setattr(
        objective, "fused", lambda f, _: torch.compile(f, backend="aot_eager", fullgraph=True, dynamic=False)
    )
    compiled = loss(answers(tokens), Recipe(), torch.Generator())
    with torch.compiler.set_stance("fail_on_recompile"):
        (compiled + loss(answers(tokens.view(2, 24), True), Recipe(variation=0.9), torch.Generator())).backward()
    torch.testing.assert_close(compiled, eager, rtol=0.01, atol=0)
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in drafter.parameters())
