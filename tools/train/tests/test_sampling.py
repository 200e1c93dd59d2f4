"""Training and measuring for a temperature."""

import json
from pathlib import Path

import pytest
import torch
from support import train

from specdec_train.cli import main
from specdec_train.objective import _labels
from specdec_train.replay import agreement


def test_the_mean_label_of_sampled_text_is_the_targets_distribution() -> None:
    logits, tokens = torch.tensor([2.0, 1.5, 1.0, 0.8, 0.0, -1.0]), torch.arange(6)
    best, ids = logits.expand(6, -1).topk(2)
    labels = torch.zeros(6, 6).scatter_add(1, *_labels(best, ids, tokens, tokens >= 0, 0.0))
    torch.testing.assert_close(logits.softmax(0) @ labels, logits.softmax(0))
    greedy = torch.zeros(6, 6).scatter_add(1, *_labels(best, ids, tokens, tokens < 0, 0.0))
    assert greedy[:, 0].eq(1).all()


def test_agreement_is_how_often_shared_noise_gives_the_same_token() -> None:
    torch.manual_seed(0)
    target = torch.randn(40)
    drafter = target + torch.randn(40)
    noise = -torch.empty(400_000, 40).exponential_().log()
    noisy = drafter.masked_fill(drafter < drafter.topk(32).values[-1], -torch.inf)
    chosen, guessed = (target + noise).argmax(1), (noisy + noise).argmax(1)
    both = torch.bincount(chosen[chosen == guessed], minlength=40) / len(noise)
    got = agreement(target.expand(40, -1), drafter.expand(40, -1), torch.arange(40))
    torch.testing.assert_close(got * target.softmax(0), both, atol=1e-3, rtol=0)
    assert got.eq(0).sum() == 8


@pytest.mark.parametrize("variation", [0, 0.9])
def test_training_for_sampling_raises_acceptance_at_a_temperature(
    flags: list[str], trained: Path, model: Path, tmp_path: Path, capsys: pytest.CaptureFixture[str], variation: float
) -> None:
    train(flags, tmp_path, "--sampling", 1, "--variation", variation, "--rate", 0.003)
    assert "100% at temperature 1" in (tmp_path / "README.md").read_text()
    paths = ["--model", model, "--draft", trained, tmp_path, "--suite", model / "prompts.txt"]
    main(["measure", *map(str, paths), "--device=cpu", "--max-tokens=20", "--temperature=1"])
    greedy, sampling = (json.loads(line)["acceptance_length"] for line in capsys.readouterr().out.splitlines())
    assert sampling > 1.05 * greedy
