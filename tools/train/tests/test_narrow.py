"""Training on from what `specdec adapt` wrote, which has another width than its target."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import FIXTURES, ROOT, counts, counts_of_specdec, train, without

ADAPTED, MODEL = ROOT / "adapt" / "testdata" / "v1" / "finished", FIXTURES / "llama-odd"


@pytest.mark.parametrize("kind", ["dflash", "dspark", "dspine"])
def test_it_learns_and_specdec_agrees(flags: list[str], tmp_path: Path, kind: str) -> None:
    more = ["--model", MODEL, "--init", ADAPTED, "--kind", kind, "--rate", 0.01]
    result = train(without(flags, "--layers", "--block"), tmp_path, *more)
    assert result["held_out"]["acceptance_length"] > result["before"]
    assert counts_of_specdec(MODEL, tmp_path, 5) == counts(tmp_path)
    before, after = (load_file(folder / "model.safetensors") for folder in (ADAPTED, tmp_path))
    assert after["embed_tokens.weight"][:300].equal(before["embed_tokens.weight"].to(torch.bfloat16))
    assert "lm_head.weight" not in after  # The donor's is tied.
    origin = json.loads((tmp_path / "config.json").read_text())["specdec_adapted"]
    assert origin["donor"].endswith("qwen3")
    assert "acceptance_length" not in origin


def test_it_is_refused_for_another_target(flags: list[str], tmp_path: Path) -> None:
    with pytest.raises(SystemExit, match="its target_hidden_size is 42"):
        train(flags, tmp_path, "--model", FIXTURES / "qwen3", "--init", ADAPTED)
