"""What config.json says of a drafter must outlast loading and saving. specdec's own reading is the reference."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import FIXTURES, ROOT, counts, counts_of_specdec, train, without

from specdec_train import InputError
from specdec_train.checkpoint import load_drafter, save_drafter, starting_drafter
from specdec_train.settings import Settings
from specdec_train.target import Target

ADAPTED = ROOT / "adapt" / "testdata" / "v1" / "finished"
DEEPSPEC = ROOT / "draft" / "dflash" / "testdata" / "deepspec-dspark"
SLIDING = {"layer_types": ["sliding_attention"], "sliding_window": 2}


def edited(drafter: Path, folder: Path, **changes: Any) -> Path:
    folder.mkdir()
    shutil.copy(drafter / "model.safetensors", folder)
    (folder / "config.json").write_text(json.dumps(json.loads((drafter / "config.json").read_text()) | changes))
    return folder


def fixture(name: str) -> Target:
    return Target(str(FIXTURES / name), torch.device("cpu"), torch.float32)


@pytest.mark.parametrize(
    ("changes", "window", "causal"),
    [
        ({"causal": True}, None, True),
        ({"causal_head": True}, None, True),
        ({"dflash_query_causal": True}, None, True),
        ({"draft_block_causal": True, "is_causal": None}, None, True),
        (SLIDING | {"causal": False, "causal_head": True}, 2, False),
        (SLIDING | {"sliding_window_non_causal": True}, 2, False),
        (SLIDING | {"swa_window_size": 3}, 3, True),
        ({"use_swa": True, "swa_window_size": 3}, 3, False),
        ({"layer_types": None, "use_sliding_window": True, "sliding_window": 2, "max_window_layers": 0}, 2, True),
        ({"layer_types": None, "use_sliding_window": True, "sliding_window": 2}, None, False),
        ({"target_hidden_size": None, "specdec_adapted": None}, None, False),
    ],
)
def test_masks_are_kept(
    trained: Path, target: Target, tmp_path: Path, changes: dict[str, Any], window: int | None, causal: bool
) -> None:
    """The expected masks are those of draft/dflash/mask.go."""
    save_drafter(load_drafter(str(edited(trained, tmp_path / "in", **changes)), target), target, tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    assert config["layer_types"] == ["sliding_attention" if window else "full_attention"]
    assert (config.get("sliding_window"), config.get("is_causal", bool(window))) == (window, causal)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"is_neox_style": False}, "interleaved RoPE"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"attention_mode": "mla"}, "attention_mode"),
        ({"final_logit_softcapping": 1.0}, "final_logit_softcapping"),
        ({"rope_parameters": {"type": "linear", "factor": 2}}, "type to linear"),
        ({"layer_types": ["linear_attention"]}, "layer_types"),
        ({"use_swa": True}, "use_swa"),
    ],
)
def test_what_is_not_implemented_is_refused(
    trained: Path, target: Target, tmp_path: Path, changes: dict[str, Any], message: str
) -> None:
    with pytest.raises(InputError, match=f"in: .*{message}"):
        load_drafter(str(edited(trained, tmp_path / "in", **changes)), target)


def test_unknown_keys_and_files_are_named(
    trained: Path, target: Target, tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    own = json.loads((trained / "config.json").read_text())["dflash_config"]
    drafter = edited(trained, tmp_path / "in", dflash_config=own | {"causal": True, "sinks": 4})
    load_drafter(str(drafter), target)
    assert capsys.readouterr().err.endswith("dflash_config: sinks\n")
    (drafter / "mask_embedding.pt").touch()
    load_drafter(str(drafter), target)
    assert "mask_embedding.pt" in capsys.readouterr().err


def test_a_narrow_drafter_keeps_its_width_without_a_record(tmp_path: Path) -> None:
    target, drafter = fixture("llama-odd"), edited(ADAPTED, tmp_path / "in", specdec_adapted=None)
    tensors = load_file(ADAPTED / "model.safetensors")
    embedding = torch.nn.functional.pad(tensors["embed_tokens.weight"], (0, 0, 0, len(target.head) - 300))
    tables = {"embed_tokens.weight": embedding, "lm_head.weight": embedding.clone()}
    save_file(tensors | tables, drafter / "model.safetensors")
    drafter = edited(drafter, tmp_path / "whole", vocab_size=len(target.head))
    save_drafter(load_drafter(str(drafter), target), target, tmp_path / "out")
    assert counts_of_specdec(FIXTURES / "llama-odd", tmp_path / "out", 5)[0]


def test_another_vocabulary_is_not_padded_to_fit(tmp_path: Path) -> None:
    with pytest.raises(InputError, match="its vocab_size is 1000"):
        load_drafter(str(edited(ADAPTED, tmp_path / "in", vocab_size=1000)), fixture("llama-odd"))
    cut, tensors = edited(DEEPSPEC, tmp_path / "cut"), load_file(DEEPSPEC / "model.safetensors")
    save_file(tensors | {"lm_head.weight": tensors["lm_head.weight"][:100]}, cut / "model.safetensors")
    with pytest.raises(InputError, match=r"lm_head\.weight .* 300 tokens"):
        load_drafter(str(cut), fixture("qwen3"))


def test_a_dspark_is_adapted_and_trains_on(flags: list[str], tmp_path: Path) -> None:
    donor, model = fixture("qwen3"), FIXTURES / "llama-odd"
    save_drafter(load_drafter(str(DEEPSPEC), donor), donor, tmp_path / "dspark")
    paths = ["--model", model, "--from", tmp_path / "dspark", "--donor", donor.name, "--out", tmp_path / "adapted"]
    command = [os.environ["SPECDEC"], "adapt", *map(str, paths), "--tokens=100", "--device=cpu", "--threads=1"]
    subprocess.run(command, check=True, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)})
    more = ["--model", model, "--init", tmp_path / "adapted", "--rate", 0.01, "--steps", 20]
    train(without(flags, "--layers", "--block"), tmp_path / "out", *more)
    assert counts_of_specdec(model, tmp_path / "out", 6) == counts(tmp_path / "out")


def test_a_dspark_slides_only_if_specdec_alone_can_load_it(tmp_path: Path) -> None:
    sliding = {"layer_types": ["sliding_attention"] * 2, "sliding_window": 2}
    settings = Settings(init=str(edited(ADAPTED, tmp_path / "adapted", **sliding)), kind="dspark")
    assert starting_drafter(settings, fixture("llama-odd")).shape.windows == (2, 2)
    with pytest.raises(InputError, match="no sliding or causal layers"):
        starting_drafter(Settings(init=str(edited(DEEPSPEC, tmp_path / "dspark", **sliding))), fixture("qwen3"))
