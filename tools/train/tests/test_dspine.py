"""DSpine: its bridge, its format, and training it."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import BLOCK, FIXTURES, ROOT, counts, counts_of_specdec, facts, train, without

from specdec_train import InputError
from specdec_train.checkpoint import load_drafter
from specdec_train.target import Target

SAMPLES = ROOT / "draft" / "dflash" / "testdata"
DSPINE = ("--kind", "dspine", "--rank", 8, "--layers", 2)


@pytest.fixture(scope="module")
def dspine(flags: list[str], tmp_path_factory: pytest.TempPathFactory) -> Path:
    out = tmp_path_factory.mktemp("dspine")
    train(flags, out, *DSPINE)
    return out


def test_it_learns_and_specdec_gets_the_reported_acceptance(dspine: Path, model: Path) -> None:
    assert facts(dspine)["held_out"]["acceptance_length"] > facts(dspine)["before"] + 1
    assert (
        load_file(dspine / "model.safetensors")["selected_prefix_bridge.feature_write_weights"].flatten(1).any(1).all()
    )
    assert counts_of_specdec(model, dspine, BLOCK) == counts(dspine)


def test_a_guess_is_among_the_candidates(flags: list[str], dspine: Path, model: Path, tmp_path: Path) -> None:
    """A partly wrong codebook and a strong bridge make the last write change the guesses."""
    edited, results = shutil.copytree(dspine, tmp_path / "edited"), []
    tensors, config = load_file(dspine / "model.safetensors"), json.loads((dspine / "config.json").read_text())
    tensors["selected_prefix_bridge.feature_write_weights"][-1] *= 8
    tensors["selected_prefix_bridge.codebook"][::2] *= -4
    save_file(tensors, edited / "model.safetensors")
    for width in (1, 16):
        config["dflash_config"]["selected_prefix_last_write_refine"]["head_topk"] = width
        (edited / "config.json").write_text(json.dumps(config))
        train(without(flags, "--layers"), tmp_path / str(width), "--init", edited, "--steps", 1, "--rate", 0)
        results.append(counts(tmp_path / str(width)))
        assert results[-1] == counts_of_specdec(model, edited, BLOCK)
    assert results[0] != results[1]


def test_it_has_the_tensors_and_keys_of_the_reference(dspine: Path) -> None:
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (dspine, SAMPLES / "dspine"))
    bridge = {name: (each.ndim, each.is_floating_point()) for name, each in theirs.items() if "bridge" in name}
    assert {name: (each.ndim, each.is_floating_point()) for name, each in ours.items() if "bridge" in name} == bridge
    assert not ours["selected_prefix_bridge.out.weight"].any()
    ours, theirs = (json.loads((f / "config.json").read_text())["dflash_config"] for f in (dspine, SAMPLES / "dspine"))
    assert ours.keys() >= theirs.keys()


def test_a_run_extends_and_its_drafter_trains_on(flags: list[str], dspine: Path, tmp_path: Path) -> None:
    assert train(flags, shutil.copytree(dspine, tmp_path / "copy"), *DSPINE, "--steps", 41)["step"] == 41
    result = train(without(flags, "--layers"), tmp_path / "next", "--init", dspine, "--steps", 1)
    assert result["before"] == facts(dspine)["held_out"]["acceptance_length"]


def test_a_dflash_drafter_becomes_a_dspine_with_its_layers(flags: list[str], tmp_path: Path) -> None:
    start, out = tmp_path / "start", tmp_path / "out"
    train(flags, start, "--layers", 2, "--steps", 4)
    train(flags, out, "--init", start, *DSPINE, "--steps", 1, "--rate", 0)
    before, after = (load_file(folder / "model.safetensors") for folder in (start, out))
    torch.testing.assert_close({name: after[name] for name in before}, before, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("start", "message"), [("specforge", "neither sliding layers"), ("deepspec-dspark", "--kind dspine cannot change")]
)
def test_other_drafters_do_not(flags: list[str], tmp_path: Path, start: str, message: str) -> None:
    more = ["--model", FIXTURES / "qwen3", "--init", SAMPLES / start, "--kind", "dspine"]
    with pytest.raises(SystemExit, match=message):
        train(without(flags, "--layers", "--block"), tmp_path, *more)


def test_a_layer_without_a_bridge_is_refused() -> None:
    with pytest.raises(InputError, match="a bridge after every layer"):
        load_drafter(str(SAMPLES / "dspine"), Target(str(FIXTURES / "qwen3"), torch.device("cpu"), torch.float32))


@pytest.mark.parametrize("shape", [("--layers", 1, "--rank", 8), ("--layers", 2, "--rank", 5000)])
def test_a_shape_that_specdec_cannot_load_is_refused(flags: list[str], tmp_path: Path, shape: tuple[object]) -> None:
    with pytest.raises(SystemExit, match="at least 2 layers"):
        train(without(flags, "--layers"), tmp_path, "--kind", "dspine", *shape)
