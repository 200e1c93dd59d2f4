"""A drafter's config.json: z-lab's for DFlash and DSpine, and DeepSpec's if rows guess the next token."""

import math
from typing import Any

from .bridge import BridgeShape
from .drafter import Drafter, Shape
from .target import Target

ADAPTED, _CANDIDATES = "specdec_adapted", "specdec_candidates"
_BRIDGE, _BRIDGED_LAYERS = "selected_prefix_code_bridge", "selected_prefix_feature_layers"
_REFINEMENT, _SECOND_PASS = "selected_prefix_last_write_refine", "code_bridge_second_pass"
_DSPINE = {  # This is the one variant that DSpine's servers run.
    "selected_prefix_terminal": False,
    "selected_prefix_decode_mode": "serial",
    "selected_prefix_feature_writes": True,
    "selected_prefix_feature_write_mode": "independent",
    "selected_prefix_feature_next_token_rows": False,
}
# The values that the trainer implements, for each key that has others.
_IMPLEMENTED: dict[str, tuple[Any, ...]] = {
    "input_embedding_scale": (1,),
    "output_multiplier": (1,),
    "final_logit_softcapping": (0,),
    "rope_scaling": (None,),
    "rope_type": ("default",),
    "type": ("default",),  # This is rope_type's older name.
    "hidden_act": ("silu", "swish"),
    "attention_mode": ("gqa", "mha"),
    "markov_head_type": ("vanilla",),
    "projector_type": ("dspark",),
    "selected_prefix_feature_reliability": (None,),
    **{key: (value,) for key, value in _DSPINE.items()},
}
_CAUSAL = ("is_causal", "causal", "causal_head", "dflash_query_causal", "draft_block_causal")  # The first one counts.
_NEOX = ("rope_is_neox_style", "is_neox_style")
_KNOWN = {
    *_IMPLEMENTED,
    *_CAUSAL,
    *_NEOX,
    *(_BRIDGE, _BRIDGED_LAYERS, _REFINEMENT, _SECOND_PASS),
    *("block_size", "mask_token_id", "target_layer_ids", "num_target_layers", "sample_from_anchor"),
    *("use_swa", "swa_window_size", "markov_rank", "enable_confidence_head", "confidence_head_with_markov"),
}
_ORIGIN = ("version", "target", "drafter", "donor", "tokens")  # Training outdates the rest.


def read_shape(config: dict[str, Any], target: Target) -> Shape:
    """Also reads SpecForge's DSpark, which has DeepSpec's keys inside dflash_config."""
    dspark = "DSpark" in str(config.get("architectures"))
    own = config.get("dflash_config") if dspark else config["dflash_config"]
    parts = (config, config.get("rope_parameters") or {}, own or {})
    config = {key: value for part in parts for key, value in part.items() if value is not None}
    next_token = dspark or config.get("projector_type") == "dspark"
    _check_implemented(config, next_token)
    _check_target(config, target)
    windows, causal = _read_masks(config)
    rank = config["markov_rank"] if next_token else 0
    confidence_inputs = config["hidden_size"] + (rank if config.get("confidence_head_with_markov") else 0)
    return Shape(
        hidden=config["hidden_size"],
        target_hidden=target.config.hidden_size,
        ffn=config["intermediate_size"],
        heads=config["num_attention_heads"],
        kv_heads=config["num_key_value_heads"],
        head_dim=config["head_dim"],
        eps=config["rms_norm_eps"],
        rope_theta=config["rope_theta"],
        block=config["block_size"],
        mask_token=config["mask_token_id"],
        taps=tuple(config["target_layer_ids"]),
        windows=windows,
        causal=causal,
        next_token=next_token,
        markov_rank=rank,
        confidence_inputs=confidence_inputs if config.get("enable_confidence_head") else 0,
        candidates=config.get(_CANDIDATES, 0),
        bridge=_read_bridge(config) if _BRIDGE in config else None,
    )


def _read_bridge(config: dict[str, Any]) -> BridgeShape:
    if config[_BRIDGED_LAYERS] != list(range(1, config["num_hidden_layers"] + 1)):
        raise ValueError(f"the trainer implements only a bridge after every layer, and {_BRIDGED_LAYERS} omits one")
    candidates = (config.get(_SECOND_PASS) or config[_REFINEMENT])["head_topk"]
    return BridgeShape(config[_BRIDGE]["code_size"], config[_BRIDGE]["rank"], candidates)


def _read_masks(config: dict[str, Any]) -> tuple[tuple[int | None, ...], bool | None]:
    """Each layer's window, and whether blocks are causal, by the rules of specdec's draft/dflash/mask.go."""
    window, kinds = config.get("swa_window_size", config.get("sliding_window")), config.get("layer_types", [])
    if unknown := set(kinds) - {"full_attention", "sliding_attention"}:
        raise ValueError(f"layer_types has {min(unknown)}, which the trainer does not implement")
    first = config.get("max_window_layers", 28) if config.get("use_sliding_window") else math.inf
    slides = [kind == "sliding_attention" for kind in kinds] or [n >= first for n in range(config["num_hidden_layers"])]
    causal = False if config.get("sliding_window_non_causal") else None
    if config.get("use_swa") and "sliding_attention" not in kinds:
        if not window:
            raise ValueError("use_swa is set, but neither swa_window_size nor sliding_window is")
        slides, causal = [True] * len(slides), False
    windows = tuple(window if each and window else None for each in slides)
    return windows, next((config[key] for key in _CAUSAL if key in config), causal)


def unknown_keys(config: dict[str, Any]) -> list[str]:
    return sorted((config.get("dflash_config") or {}).keys() - _KNOWN)


def read_origin(config: dict[str, Any]) -> dict[str, Any] | None:
    """Where `specdec adapt` took the drafter from, if it did."""
    record = config.get(ADAPTED)
    if record and record["version"] != 1:
        raise ValueError(f"{ADAPTED} has version {record['version']}, which needs a later specdec-train")
    return record and {key: record[key] for key in _ORIGIN}


def _check_implemented(config: dict[str, Any], next_token: bool) -> None:
    for key, values in (_IMPLEMENTED | {"sample_from_anchor": (next_token,)}).items():
        if key in config and config[key] not in values:
            raise ValueError(f"config.json sets {key} to {config[key]}, and the trainer implements only {values[0]}")
    if any(config.get(key) is False for key in _NEOX):
        raise ValueError("the trainer does not implement interleaved RoPE")
    if config["block_size"] < 2 - next_token:
        raise ValueError("block_size leaves no room for a guess")


def _check_target(config: dict[str, Any], target: Target) -> None:
    wanted = _target_fields(target)
    wanted["target_hidden_size" if "target_hidden_size" in config else "hidden_size"] = target.config.hidden_size
    sizes = (config.get("vocab_size", 0), wanted["vocab_size"])
    if ADAPTED in config and max(sizes) - min(sizes) <= 64 + max(sizes) // 256:  # specdec allows this much padding.
        del wanted["vocab_size"]
    for key, value in wanted.items():
        if config.get(key, value) != value:
            raise ValueError(f"its {key} is {config[key]}, but {target.name} needs {value}: it is for another target")
    if not 0 <= config["mask_token_id"] < len(target.embedding):
        raise ValueError(f"mask_token_id is outside the vocabulary of {target.name}")
    if not all(0 <= tap < target.config.num_hidden_layers for tap in config["target_layer_ids"]):
        raise ValueError(f"target_layer_ids names a layer that {target.name} lacks")


def _target_fields(target: Target) -> dict[str, int]:
    return {"vocab_size": target.config.vocab_size, "num_target_layers": target.config.num_hidden_layers}


def write_config(drafter: Drafter, target: Target) -> dict[str, Any]:
    shape = drafter.shape
    reading = {"mask_token_id": shape.mask_token, "target_layer_ids": shape.taps} | _bridge(shape)
    config = {
        "architectures": ["Qwen3DSparkModel" if shape.next_token else "DFlashDraftModel"],
        "model_type": "qwen3",
        "dtype": "bfloat16",
        "block_size": shape.block,
        **(reading | _heads(shape) if shape.next_token else {"dflash_config": reading}),
        "hidden_size": shape.hidden,
        **_target_fields(target),
        "head_dim": shape.head_dim,
        "num_hidden_layers": len(shape.windows),
        "layer_types": ["sliding_attention" if window else "full_attention" for window in shape.windows],
        "intermediate_size": shape.ffn,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "rms_norm_eps": shape.eps,
        "rope_theta": shape.rope_theta,
        "max_position_embeddings": target.config.max_position_embeddings,
        "hidden_act": "silu",
        "attention_bias": False,
    }
    if window := next(filter(None, shape.windows), None):
        config |= {"use_sliding_window": True, "sliding_window": window}
    if shape.causal is not None:
        config["is_causal"] = shape.causal
    if drafter.adapted or shape.target_hidden != shape.hidden:
        config["target_hidden_size"] = shape.target_hidden
    if drafter.adapted:
        config[ADAPTED] = drafter.adapted
    return config


def _bridge(shape: Shape) -> dict[str, Any]:
    if not (bridge := shape.bridge):
        return {}
    return _DSPINE | {
        "draft_block_causal": shape.causal,
        _BRIDGE: {"code_size": bridge.code_size, "rank": bridge.rank, "eps": 1e-6},
        _BRIDGED_LAYERS: list(range(1, len(shape.windows) + 1)),
        _REFINEMENT: {"kind": "exact_sender", "version": 1, "head_topk": bridge.candidates, "weight": 1.0},
    }


def _heads(shape: Shape) -> dict[str, Any]:
    return {
        "markov_rank": shape.markov_rank,
        "markov_head_type": "vanilla",
        "enable_confidence_head": shape.confidence_inputs > 0,
        "confidence_head_with_markov": shape.confidence_inputs > shape.hidden,
        "num_anchors": 512,  # DeepSpec needs the key to load a drafter, and uses it only to train.
        "tie_word_embeddings": False,
    } | ({_CANDIDATES: shape.candidates} if shape.candidates else {})
