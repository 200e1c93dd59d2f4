"""Targets and drafters as users bring them."""

import json
import shutil
from pathlib import Path
from typing import Any

import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import GPT2Config, GPT2LMHeadModel

from specdec_train import InputError
from specdec_train.checkpoint import load_drafter
from specdec_train.target import Target


@pytest.fixture
def folder(model: Path, tmp_path: Path) -> Path:
    return shutil.copytree(model, tmp_path / "target")


def load(folder: Path) -> Target:
    return Target(str(folder), torch.device("cpu"), torch.float32)


def edit(path: Path, **changes: Any) -> None:
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_text_is_split_as_tokenizer_json_says(folder: Path) -> None:
    """SmolLM2 names this class, which lacks a stage of its tokenizer.json."""
    edit(folder / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    stages = json.loads((folder / "tokenizer.json").read_text())["pre_tokenizer"]
    stages["pretokenizers"][0]["pattern"] = {"String": "h"}
    edit(folder / "tokenizer.json", pre_tokenizer=stages)
    want = Tokenizer.from_file(str(folder / "tokenizer.json")).encode("on the").ids
    assert load(folder).chat.encode(["on the"]) == [want]


def test_a_target_without_a_tokenizer_is_refused(folder: Path) -> None:
    for path in folder.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(InputError, match=r"cannot load .*: .*tokenizer"):
        load(folder)


def test_missing_weights_are_not_made_up(folder: Path, model: Path) -> None:
    tensors = load_file(model / "model.safetensors")
    del tensors["lm_head.weight"]
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=r"lacks lm_head\.weight"):
        load(folder)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("config.json", {"intermediate_size": 8}, "cannot load"),
        ("config.json", {"hidden_size": "wide"}, "hidden_size"),
        ("tokenizer_config.json", {"chat_template": "{% if %}"}, "chat template failed"),
    ],
)
def test_faulty_targets_are_refused(folder: Path, name: str, changes: dict[str, Any], message: str) -> None:
    edit(folder / name, **changes)
    with pytest.raises(InputError, match=message):
        load(folder)


def test_an_unsupported_family_is_named(folder: Path) -> None:
    GPT2LMHeadModel(GPT2Config(n_embd=8, n_layer=1, n_head=1, vocab_size=300)).save_pretrained(folder)
    with pytest.raises(InputError, match="gpt2 is not supported"):
        load(folder)


def test_a_mistyped_path_is_named(target: Target, tmp_path: Path) -> None:
    with pytest.raises(InputError, match="absent is not a folder"):
        load(tmp_path / "absent")
    with pytest.raises(InputError, match="absent is not a folder"):
        load_drafter(str(tmp_path / "absent"), target)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"block_size": 1}, "block_size"),
        ({"dflash_config": {"mask_token_id": 300, "target_layer_ids": [0, 1]}}, "mask_token_id"),
        ({"sample_from_anchor": True}, "sample_from_anchor"),
        ({"architectures": ["DSparkDraftModel"]}, "lacks 'markov_rank'"),
        ({"markov_head_type": "rnn"}, "only vanilla"),
        ({"projector_type": "domino"}, "only dspark"),
        ({"specdec_adapted": {"version": 2}}, "a later specdec-train"),
        ({"rope_is_neox_style": False}, "interleaved RoPE"),
    ],
)
def test_drafters_that_would_be_misread_are_refused(
    trained: Path, target: Target, tmp_path: Path, changes: dict[str, Any], message: str
) -> None:
    drafter = shutil.copytree(trained, tmp_path / "drafter")
    edit(drafter / "config.json", **changes)
    with pytest.raises(InputError, match=f"drafter: .*{message}"):
        load_drafter(str(drafter), target)
