"""Training on a CPU."""

import re
import shutil
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
import torch
from support import train, without

from specdec_train import replay, store
from specdec_train.learner import Learner
from specdec_train.muon import Float32Muon
from specdec_train.target import Target


class OnlyFloat32(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        assert getattr(result, "dtype", None) != torch.bfloat16
        return result


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_muon_in_f32_follows_pytorchs_and_has_its_state(shape: tuple[int, int]) -> None:
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = start.clone(), start.clone()
    options = {"lr": 0.1, "weight_decay": 0.05, "adjust_lr_fn": "match_rms_adamw"}
    mine, reference = Float32Muon([ours], **options), torch.optim.Muon([theirs], **options)
    for _ in range(4):
        ours.grad = theirs.grad = torch.randn(shape)
        with OnlyFloat32():
            mine.step()
        reference.step()
    assert (ours - theirs).norm() < 0.03 * (start - theirs).norm()
    torch.testing.assert_close(mine.state_dict()["state"], reference.state_dict()["state"])
    assert mine.state_dict()["param_groups"] == reference.state_dict()["param_groups"]


def test_a_slow_cpu_shows_progress_and_keeps_to_its_minutes(
    flags: list[str], tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)

    def costs(owner: Any, name: str, seconds: float) -> None:
        real = getattr(owner, name)

        def slow(*args: Any) -> Any:
            clock.now += seconds
            return real(*args)

        monkeypatch.setattr(owner, name, slow)

    monkeypatch.setattr(store, "time", clock)
    costs(Target, "step", 0.25)
    costs(replay, "_rounds", 2)
    costs(Learner, "step", 7)
    flags = [
        *without(flags, "--steps", "--conversations", "--anchors"),
        "--minutes=1",
        "--length=400",
        "--max-tokens=300",
    ]
    result, said = train(flags, tmp_path), capsys.readouterr().err
    assert 60 - 7 <= result["seconds"] <= 60
    assert result["writing_seconds"] <= 18.25
    assert result["held_out"]["prompts"] == 2
    assert "of 2 of 6 held-out prompts" in said
    times = [60 * int(minutes) + int(seconds) for minutes, seconds in re.findall(r"(?m)^ *(\d+):(\d\d) ", said)]
    assert max(later - earlier for earlier, later in pairwise([0, *times])) <= 7
    # 37,294,080 blocks at 2 * 4 * 32 in 7 seconds take 11.8 days.
    assert re.search("256 blocks took 7.0 s: .* about 12 days", said)
    assert train(flags, tmp_path)["step"] == result["step"]


def test_a_run_stored_without_its_sizes_keeps_128_anchors(flags: list[str], trained: Path, tmp_path: Path) -> None:
    run = shutil.copytree(trained, tmp_path / "out") / "run"
    saved = torch.load(run / "progress.pt")
    for key in ("batches", "cpu_anchors", "step_seconds"):
        del saved["progress"][key]
    torch.save(saved, run / "progress.pt")
    torch.save(torch.load(run / "settings.pt") | {"anchors": 128}, run / "settings.pt")
    train(without(flags, "--anchors"), run.parent, "--steps", 41)
    assert "41 steps of 1,024 blocks" in (run.parent / "README.md").read_text()
