"""What a run does to the files in --out."""

import os
import resource
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import FIXTURES, train

from specdec_train.store import locked
from specdec_train.target import Target
from specdec_train.team import Team


@pytest.fixture
def finished(trained: Path, tmp_path: Path) -> Path:
    return shutil.copytree(trained, tmp_path / "finished")


@pytest.mark.parametrize("name", ["config.json", "README.md", "training.json"])
def test_the_users_files_are_kept(flags: list[str], tmp_path: Path, name: str) -> None:
    (tmp_path / name).write_text("mine")
    with pytest.raises(SystemExit, match=f"already holds {name}"):
        train(flags, tmp_path, "--steps", 1)
    assert (tmp_path / name).read_text() == "mine"
    assert list(tmp_path.iterdir()) == [tmp_path / name]


def test_a_folder_takes_one_run_at_a_time(flags: list[str], finished: Path) -> None:
    before = (finished / "run" / "progress.pt").read_bytes()
    with locked(str(finished), Team("cpu")), pytest.raises(SystemExit, match="another run is using"):
        train(flags, finished, "--steps", 41)
    assert (finished / "run" / "progress.pt").read_bytes() == before
    assert train(flags, finished, "--steps", 41)["step"] == 41


def test_a_drafter_whose_progress_is_gone_is_kept(flags: list[str], finished: Path) -> None:
    (finished / "run" / "progress.pt").unlink()
    with pytest.raises(SystemExit, match=r"already holds model\.safetensors"):
        train(flags, finished, "--steps", 1)


@pytest.mark.parametrize("name", ["model.safetensors", "run/progress.pt"])
def test_a_failed_write_is_named_and_loses_nothing(flags: list[str], finished: Path, name: str) -> None:
    before, limits = (finished / name).read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) - 1000, limits[1]))
    try:
        with pytest.raises(SystemExit, match=f"cannot write .*{name}"):
            train(flags, finished, "--steps", 41)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (finished / name).read_bytes() == before
    assert not list(finished.rglob("*.partial"))
    assert train(flags, finished, "--steps", 41)["step"] == 41


def test_every_file_is_synced_and_as_readable_as_the_rest(
    flags: list[str], tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    synced: set[int] = set()
    monkeypatch.setattr(os, "fsync", lambda file: synced.add(os.fstat(file).st_ino))
    train(flags, tmp_path, "--steps", 1)
    files = [path.stat() for path in tmp_path.rglob("*.*")]
    assert {file.st_ino for file in files} <= synced
    assert len({file.st_mode for file in files}) == 1


def test_missing_conversations_are_named(flags: list[str], finished: Path) -> None:
    (finished / "run" / "conversations-1.pt").unlink()
    with pytest.raises(SystemExit, match=r"conversations-1\.pt is missing"):
        train(flags, finished, "--steps", 41)


def test_only_more_training_rewrites_the_card(flags: list[str], finished: Path) -> None:
    card, at = finished / "README.md", flags.index("--steps")
    card.write_text("edited")
    saved = torch.load(finished / "run" / "progress.pt")
    saved["progress"]["seconds"] = 120.0
    torch.save(saved, finished / "run" / "progress.pt")
    for no_more in (flags, [*flags, "--steps=5"], [*flags[:at], *flags[at + 2 :], "--minutes=1"]):
        assert train(no_more, finished)["step"] == 40
        assert card.read_text() == "edited"
    train(flags, finished, "--steps", 41)
    assert "41 steps" in card.read_text()


def test_a_target_retrained_in_place_is_noticed(flags: list[str], model: Path, tmp_path: Path) -> None:
    tuned = shutil.copytree(model, tmp_path / "tuned")
    train(flags, tmp_path / "out", "--model", tuned, "--steps", 1)
    tensors = load_file(model / "model.safetensors")
    tensors["model.layers.1.self_attn.v_proj.weight"] *= 1.01
    save_file(tensors, tuned / "model.safetensors", {"format": "pt"})
    with pytest.raises(SystemExit, match="holds a run with other target-weights"):
        train(flags, tmp_path / "out", "--model", tuned, "--steps", 2)


def test_a_target_is_the_same_in_the_format_of_a_gpu(model: Path, target: Target) -> None:
    assert Target(str(model), target.device, torch.bfloat16).fingerprint() == target.fingerprint()


def test_a_run_that_recorded_no_target_weights_resumes(flags: list[str], finished: Path) -> None:
    settings = torch.load(finished / "run" / "settings.pt")
    del settings["target_weights"]
    torch.save(settings, finished / "run" / "settings.pt")
    assert train(flags, finished, "--steps", 41)["step"] == 41


def test_a_finished_run_restores_weights_that_were_moved_away(flags: list[str], finished: Path, tmp_path: Path) -> None:
    moved = (finished / "model.safetensors").rename(tmp_path / "moved")
    train(flags, finished)
    assert (finished / "model.safetensors").read_bytes() == moved.read_bytes()


def test_a_run_of_the_first_format_resumes_with_its_own_templates(tmp_path: Path) -> None:
    """The first release's trainer wrote the sample with this command and --steps 2."""
    out = shutil.copytree(Path(__file__).with_name("run-v1"), tmp_path / "out")
    flags = "--model qwen3 --device cpu --layers 1 --block 4 --length 160 --max-tokens 8 --held-out-size 2"
    with chdir(FIXTURES):
        assert train(flags.split(), out, "--conversations", 8, "--steps", 3)["step"] == 3
