"""A drafter's config.json: z-lab's for DFlash, and DeepSpec's if rows guess the next token, as DSpark's do."""

from typing import Any

from .drafter import Drafter, Shape
from .target import Target

ADAPTED = "specdec_adapted"
_NOT_IMPLEMENTED = ("input_embedding_scale", "output_multiplier", "final_logit_softcapping", "rope_scaling")
_ORIGIN = ("version", "target", "target_digest", "drafter", "donor", "tokens")  # Training outdates the rest.


def read_shape(config: dict[str, Any], target: Target) -> Shape:
    """Also reads SpecForge's DSpark, which has DeepSpec's keys inside dflash_config."""
    dspark = "DSpark" in str(config.get("architectures"))
    own = config.get("dflash_config", {}) if dspark else config["dflash_config"]
    config = config | (config.get("rope_parameters") or {}) | own
    next_token = dspark or config.get("projector_type") == "dspark"
    _check_implemented(config, next_token)
    _check_target(config, target)
    kinds = config.get("layer_types") or ["full_attention"] * config["num_hidden_layers"]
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
        windows=tuple(config["sliding_window"] if kind == "sliding_attention" else None for kind in kinds),
        causal=config.get("is_causal"),
        next_token=next_token,
        markov_rank=rank,
        confidence_inputs=confidence_inputs if config.get("enable_confidence_head") else 0,
    )


def read_origin(config: dict[str, Any]) -> dict[str, Any] | None:
    """Where `specdec adapt` took the drafter from, if it did."""
    record = config.get(ADAPTED)
    if record and record["version"] != 1:
        raise ValueError(f"{ADAPTED} has version {record['version']}, which needs a later specdec-train")
    return record and {key: record[key] for key in _ORIGIN}


def _check_implemented(config: dict[str, Any], next_token: bool) -> None:
    for key in _NOT_IMPLEMENTED:
        if config.get(key) not in (None, 1):
            raise ValueError(f"config.json sets {key}, which the trainer does not implement")
    if config.get("rope_is_neox_style") is False:
        raise ValueError("the trainer does not implement interleaved RoPE")
    implemented = {"rope_type": "default", "markov_head_type": "vanilla", "projector_type": "dspark"}
    for key, value in (implemented | {"sample_from_anchor": next_token}).items():
        if config.get(key) not in (None, value):
            raise ValueError(f"config.json sets {key} to {config[key]}, and the trainer implements only {value}")
    if config["block_size"] < 2 - next_token:
        raise ValueError("block_size leaves no room for a guess")


def _check_target(config: dict[str, Any], target: Target) -> None:
    wanted = _target_fields(target)
    wanted["target_hidden_size" if "target_hidden_size" in config else "hidden_size"] = target.config.hidden_size
    if ADAPTED in config:  # Adapting has compared the vocabularies, and lets them differ a little.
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
    reading = {"mask_token_id": shape.mask_token, "target_layer_ids": shape.taps}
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
    if drafter.adapted:
        config |= {"target_hidden_size": shape.target_hidden, ADAPTED: drafter.adapted}
    return config


def _heads(shape: Shape) -> dict[str, Any]:
    return {
        "markov_rank": shape.markov_rank,
        "markov_head_type": "vanilla",
        "enable_confidence_head": shape.confidence_inputs > 0,
        "confidence_head_with_markov": shape.confidence_inputs > shape.hidden,
        "num_anchors": 512,  # DeepSpec needs the key to load a drafter, and uses it only to train.
        "tie_word_embeddings": False,
    }
