"""Making, loading and saving drafters."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from . import InputError
from .bridge import BridgeShape, as_stored, from_stored
from .drafter import Drafter, Shape
from .formats import read_origin, read_shape, unknown_keys, write_config
from .settings import BLOCK, LAYERS, RANK, Settings
from .tables import EMBEDDING, HEAD, Tables, resized
from .target import Target, check_folder, one_line

_MASK_FILE, _MOST_BRIDGE_RANK = "mask_embedding.pt", 4096
_BY_TOKEN = {EMBEDDING, HEAD, "markov_head.markov_w1.weight", "markov_head.markov_w2.weight", "bridge.codebook"}


def replace_file(path: Path, write: Callable[[Path], object]) -> None:
    """Writes a file so that a kill, a power cut or a full disk leaves either the old one or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    try:
        write(partial)
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
    except (OSError, RuntimeError) as error:  # PyTorch reports a full disk as the second, without naming it.
        partial.unlink(missing_ok=True)
        raise InputError(f"cannot write {path}; check the disk's free space, and run again: {error}") from None
    partial.replace(path)


def starting_drafter(settings: Settings, target: Target) -> Drafter:
    if settings.init:
        drafter = load_drafter(settings.init, target)
    else:
        drafter = new_drafter(target, settings.layers or LAYERS, settings.block or BLOCK)
    if drafter.shape.kind == "dflash" and settings.kind in _CONVERSIONS:
        drafter = _CONVERSIONS[settings.kind](drafter, settings.rank or RANK)
    shape = drafter.shape  # Only specdec loads an adapted drafter, and it applies any mask.
    if shape.next_token and not drafter.adapted and (any(shape.windows) or shape.causal):
        raise InputError("DeepSpec's format for DSpark has no sliding or causal layers, and the drafter of --init does")
    return drafter


def new_drafter(target: Target, layers: int, block: int) -> Drafter:
    """A random DFlash drafter whose layers have the target's dimensions."""
    config, depth = target.config, target.config.num_hidden_layers
    spread = range(depth) if depth < 8 else (round(1 + i * (depth - 4) / 4) for i in range(5))
    drafter = Drafter(
        Shape(
            hidden=config.hidden_size,
            target_hidden=config.hidden_size,
            ffn=getattr(config, "intermediate_size", None) or 3 * config.hidden_size,
            heads=config.num_attention_heads,
            kv_heads=config.num_key_value_heads,
            head_dim=target.head_dim,
            eps=config.rms_norm_eps,
            rope_theta=config.rope_parameters["rope_theta"],
            block=block,
            mask_token=_spare_token(target),
            taps=tuple(spread),
            windows=(None,) * layers,
        ),
        target.tables,
    )
    # Start with logits of about unit size, whatever the scale of the target's head.
    torch.nn.init.constant_(drafter.norm.weight, 1 / float(target.head[:4096].float().norm(dim=1).mean()))
    return drafter.to(target.device)


def _spare_token(target: Target) -> int:
    """A token to stand for the rows to be guessed: the last added one that chats do not use."""
    chat = target.chat
    used = {*target.stops.tolist(), *chat.encode([chat.opening(None) + chat.to_assistant + chat.to_user])[0]}
    return max(chat.tokenizer.added_tokens_decoder.keys() - used, default=len(target.embedding) - 1)


def _as_dspark(drafter: Drafter, rank: int) -> Drafter:
    """Gives a DFlash drafter new heads, and as many guesses as before. Its rows must learn to guess one token later."""
    shape = drafter.shape
    shape = replace(
        shape, block=shape.guesses, next_token=True, markov_rank=rank, confidence_inputs=shape.hidden + rank
    )
    dspark = Drafter(shape, drafter.tables, drafter.adapted).to(drafter.fc.weight.device)
    drafter.confidence_head = None  # One without a Markov head has too few inputs to keep.
    dspark.load_state_dict(drafter.state_dict(), strict=False)
    assert dspark.markov_head
    dspark.markov_head.start_from(drafter.tables.embedding)
    return dspark


def _as_dspine(drafter: Drafter, rank: int) -> Drafter:
    """Gives a DFlash drafter a bridge. Its rows must learn to do without those after them."""
    if drafter.shape.next_token or any(drafter.shape.windows):
        raise InputError("DSpine has neither sliding layers nor rows that guess the next token, but --init's does")
    if len(drafter.layers) < 2 or rank > _MOST_BRIDGE_RANK:
        raise InputError(
            f"specdec needs a DSpine to have at least 2 layers and a --rank of at most {_MOST_BRIDGE_RANK}"
        )
    shape = replace(drafter.shape, causal=True, bridge=BridgeShape(rank, rank))
    dspine = Drafter(shape, drafter.tables, drafter.adapted).to(drafter.fc.weight.device)
    dspine.load_state_dict(drafter.state_dict(), strict=False)
    assert dspine.bridge
    dspine.bridge.start_from(drafter.tables.embedding)
    return dspine


_CONVERSIONS = {"dspark": _as_dspark, "dspine": _as_dspine}


def load_drafter(name: str, target: Target) -> Drafter:
    """Reads a folder or a Hugging Face repository."""
    check_folder(name)
    try:
        folder = Path(
            name
            if Path(name).exists()
            else snapshot_download(name, allow_patterns=["config.json", "model*", _MASK_FILE])
        )
        config = json.loads((folder / "config.json").read_text(encoding="utf-8-sig"))
        shape, adapted = read_shape(config, target), read_origin(config)
        tensors = read_weights(folder)
        if shape.bridge:
            from_stored(tensors)
        tokens = config.get("vocab_size") or len(target.head)
        for key in sorted(tensors.keys() & _BY_TOKEN):
            if tensors[key].shape[:-1] != (tokens,):
                raise ValueError(f"{key} does not have a row for each of its {tokens} tokens")
            tensors[key] = resized(tensors[key], len(target.head))
        tables = _take_tables(tensors, target, tied=adapted is not None)
        if {tables.embedding.shape[1], tables.head.shape[1]} != {shape.hidden}:
            raise ValueError(f"it lacks an embedding and a head of its hidden_size, {shape.hidden}")
        with torch.device("meta"):
            drafter = Drafter(shape, tables, adapted)
        drafter.load_state_dict(tensors | {"feature_scale": torch.ones(drafter.fc.in_features)}, assign=True)
    except KeyError as error:
        wanted = "a DFlash drafter in z-lab's format, a DSpark in DeepSpec's or SpecForge's, or a DSpine"
        raise InputError(f"{name}: config.json lacks {error}; give {wanted}") from None
    except (OSError, ValueError, TypeError, AttributeError, RuntimeError, SafetensorError) as error:
        raise InputError(f"cannot load the drafter {name}: {one_line(error)}") from None
    if unknown := unknown_keys(config):
        print(f"{name}: ignoring unknown keys in dflash_config: {', '.join(unknown)}", file=sys.stderr)
    if (folder / _MASK_FILE).exists():
        print(f"{name}: ignoring {_MASK_FILE}, and using the mask token's embedding", file=sys.stderr)
    return drafter.to(target.device)


def read_weights(folder: Path) -> dict[str, Tensor]:
    """In F32. A matrix of int8, as in the bundled drafter, has a scale for each group of values in a row."""
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name, tensor in tensors.items() if tensor.dtype == torch.int8]:
        if (scales := tensors.pop(name + "_scale", None)) is None:
            raise ValueError(f"{name} is int8, and has no {name}_scale")
        tensors[name] = (tensors[name].unflatten(1, (scales.shape[1], -1)) * scales.float()[..., None]).flatten(1)
    return {name: tensor.float() for name, tensor in tensors.items()}


def _take_tables(tensors: dict[str, Tensor], target: Target, tied: bool) -> Tables:
    """Removes a checkpoint's own tables from its tensors. The target's serve for any that it lacks."""
    embedding, head = tensors.pop(EMBEDDING, None), tensors.pop(HEAD, None)
    if embedding is None and head is None:
        return target.tables
    embedding = (target.embedding if embedding is None else embedding).to(target.device, target.dtype)
    if head is None:
        head = embedding if tied else target.tables.stored_head
    return Tables(embedding, head.to(target.device, target.dtype))


def save_drafter(drafter: Drafter, target: Target, folder: Path) -> None:
    tensors = drafter.state_dict()
    tensors["fc.weight"] = tensors["fc.weight"] * tensors.pop("feature_scale")
    if drafter.shape.next_token or drafter.tables is not target.tables:  # DeepSpec never borrows the target's.
        tensors |= drafter.tables.tensors(tie=drafter.adapted is not None)
    if drafter.bridge:
        as_stored(tensors, len(drafter.layers))
    stored = {
        name: tensor.to("cpu", torch.bfloat16 if tensor.is_floating_point() else None, copy=True)
        for name, tensor in tensors.items()
    }
    config = json.dumps(write_config(drafter, target), indent=2)
    replace_file(folder / "config.json", lambda path: path.write_text(config + "\n"))
    # save_file would make the weights unreadable to other users, such as a server's.
    replace_file(folder / "model.safetensors", lambda path: path.write_bytes(save(stored, {"format": "pt"})))
