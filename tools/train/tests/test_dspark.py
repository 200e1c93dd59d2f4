"""DSpark: its heads, its format, and training it."""

import base64
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import BLOCK, FIXTURES, ROOT, counts, counts_of_specdec, facts, train, without

from specdec_train.checkpoint import load_drafter, read_weights, save_drafter
from specdec_train.target import Target

DEEPSPEC = ROOT / "draft" / "dflash" / "testdata" / "deepspec-dspark"
DSPARK = ("--kind", "dspark", "--rank", 8)


@pytest.fixture(scope="module")
def qwen3() -> Target:
    return Target(str(FIXTURES / "qwen3"), torch.device("cpu"), torch.float32)


@pytest.fixture(scope="module")
def dspark(flags: list[str], tmp_path_factory: pytest.TempPathFactory) -> Path:
    out = tmp_path_factory.mktemp("dspark")
    train(flags, out, *DSPARK)
    return out


@torch.no_grad()
def test_logits_and_confidence_are_deepspecs(qwen3: Target) -> None:
    expected, drafter = json.loads((DEEPSPEC / "expected.json").read_text()), load_drafter(str(DEEPSPEC), qwen3)
    assert drafter.confidence_head
    tokens = torch.tensor([expected["tokens"]])
    features, length = qwen3.capture(tokens, drafter.shape.taps)[0], tokens.shape[1]
    context = drafter.read(features, drafter.rotation(torch.arange(length)[None]))
    for block in expected["blocks"]:
        at = torch.tensor([[block["anchor"]]])
        hidden = drafter(*drafter.blocks(tokens.gather(1, at), at), context, drafter.masks(at * 0, at, length))[0, 0]
        rows = drafter.following(hidden, torch.tensor([expected["tokens"][block["anchor"]], *block["guesses"][:-1]]))
        logits = torch.tensor(np.frombuffer(base64.b64decode(block["logits"]), "<f4"))
        torch.testing.assert_close((rows @ drafter.head().T).flatten(), logits, atol=1e-4, rtol=0)
        assert drafter.confidence_head(rows).sigmoid().cumprod(0).tolist() == pytest.approx(block["chances"], rel=1e-4)


def test_saving_gives_deepspecs_checkpoint_back(qwen3: Target, tmp_path: Path) -> None:
    save_drafter(load_drafter(str(DEEPSPEC), qwen3), qwen3, tmp_path)
    torch.testing.assert_close(*(load_file(f / "model.safetensors") for f in (tmp_path, DEEPSPEC)), atol=0, rtol=0)
    ours, theirs = (json.loads((folder / "config.json").read_text()) for folder in (tmp_path, DEEPSPEC))
    theirs |= theirs["rope_parameters"]
    assert {key for key in ours if ours[key] != theirs[key]} == {"max_position_embeddings", "num_anchors"}


def test_it_beats_dflash_where_the_last_token_decides(dspark: Path, trained: Path) -> None:
    assert facts(dspark)["held_out"]["acceptance_length"] > facts(trained)["held_out"]["acceptance_length"]
    tensors = load_file(dspark / "model.safetensors")
    assert tensors["markov_head.markov_w2.weight"].any()
    assert tensors["confidence_head.proj.weight"].any()
    assert f"a chain of {BLOCK} rows" in (dspark / "README.md").read_text()


def test_specdec_gets_the_reported_acceptance(dspark: Path, model: Path) -> None:
    assert counts_of_specdec(model, dspark, BLOCK) == counts(dspark)


def test_a_run_extends_and_its_drafter_trains_on(flags: list[str], dspark: Path, tmp_path: Path) -> None:
    assert train(flags, shutil.copytree(dspark, tmp_path / "copy"), *DSPARK, "--steps", 41)["step"] == 41
    result = train(flags, tmp_path / "next", "--init", dspark, "--steps", 1)
    assert result["before"] == facts(dspark)["held_out"]["acceptance_length"]


def test_a_dflash_drafter_becomes_a_dspark_with_its_layers(flags: list[str], trained: Path, tmp_path: Path) -> None:
    train(flags, tmp_path, "--init", trained, *DSPARK, "--steps", 1, "--rate", 0)
    before, after = (load_file(folder / "model.safetensors") for folder in (trained, tmp_path))
    torch.testing.assert_close({name: after[name] for name in before}, before, atol=0, rtol=0)
    assert json.loads((tmp_path / "config.json").read_text())["block_size"] == BLOCK - 1


@pytest.mark.parametrize(
    ("more", "message"),
    [(["--kind", "dflash"], "--kind dflash cannot change"), ([*DSPARK, "--rank", 4], "--rank 4 cannot change")],
)
def test_its_heads_cannot_change(flags: list[str], dspark: Path, tmp_path: Path, more: list[str], message: str) -> None:
    with pytest.raises(SystemExit, match=message):
        train(flags, tmp_path, "--init", dspark, *more)


def test_sliding_layers_are_not_dropped(flags: list[str], tmp_path: Path) -> None:
    start = ["--model", FIXTURES / "qwen3", "--init", DEEPSPEC.with_name("specforge")]
    with pytest.raises(SystemExit, match="no sliding or causal layers"):
        train(without(flags, "--layers", "--block"), tmp_path, *start, *DSPARK)


def test_the_confidence_head_changes_no_other_weight(flags: list[str], dspark: Path, tmp_path: Path) -> None:
    bare, tensors = tmp_path / "bare", load_file(dspark / "model.safetensors")
    bare.mkdir()
    save_file({name: each for name, each in tensors.items() if "confidence" not in name}, bare / "model.safetensors")
    config = json.loads((dspark / "config.json").read_text()) | {"enable_confidence_head": False}
    (bare / "config.json").write_text(json.dumps(config))
    for start, out in ((bare, "without"), (dspark, "with")):
        train(flags, tmp_path / out, "--init", start, "--steps", 4)
    want, got = (load_file(tmp_path / out / "model.safetensors") for out in ("without", "with"))
    torch.testing.assert_close({name: got[name] for name in want}, want, atol=0, rtol=0)


def test_a_run_goes_on_after_its_start_became_a_dspark(
    flags: list[str], trained: Path, dspark: Path, tmp_path: Path
) -> None:
    start = shutil.copytree(trained, tmp_path / "start")
    train(flags, tmp_path / "kept", "--init", start, "--steps", 2)
    shutil.copytree(tmp_path / "kept", tmp_path / "upgraded")
    train(flags, tmp_path / "kept", "--init", start, "--steps", 4)
    shutil.copytree(dspark, start, dirs_exist_ok=True)
    train(flags, tmp_path / "upgraded", "--init", start, "--steps", 4)
    want, got = (load_file(tmp_path / out / "model.safetensors") for out in ("kept", "upgraded"))
    torch.testing.assert_close(got, want, atol=0, rtol=0)


def test_the_number_of_candidates_is_kept(qwen3: Target, tmp_path: Path) -> None:
    shutil.copytree(DEEPSPEC, tmp_path, dirs_exist_ok=True)
    config = json.loads((DEEPSPEC / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"specdec_candidates": 8}))
    save_drafter(load_drafter(str(tmp_path), qwen3), qwen3, tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["specdec_candidates"] == 8


def test_a_packed_drafter_keeps_its_weights_and_guesses(flags: list[str], model: Path, tmp_path: Path) -> None:
    whole, packed = tmp_path / "whole", tmp_path / "packed"
    train(flags, whole, "--kind", "dspark", "--rank", 32)
    packed.mkdir()
    shutil.copy(whole / "config.json", packed)
    weights = subprocess.check_output(["go", "run", "./tools/packdrafter", whole], cwd=ROOT)
    (packed / "model.safetensors").write_bytes(weights)
    assert load_file(packed / "model.safetensors")["markov_head.markov_w2.weight"].dtype == torch.int8
    want, got = read_weights(whole), read_weights(packed)
    assert want.keys() - got.keys() == {"embed_tokens.weight", "lm_head.weight"}
    assert all((got[name] - want[name]).norm() <= 0.01 * want[name].norm() for name in got)
    assert counts_of_specdec(model, packed, BLOCK) == counts(whole)
