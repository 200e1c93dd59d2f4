"""Write small random checkpoints of every supported family, and transformers' outputs for them.

Usage: python tools/reference/models.py [NAME...]
"""

import json
import shutil
import sys
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizer import MARK, O200K
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

TESTDATA = Path(__file__).resolve().parents[2] / "internal" / "fixture" / "testdata"
VOCABULARY = 300
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]  # the last three ids
TOKENS = 40
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CORPUS = (
    "the user and the assistant of the system are writing there in 2020, then in 2021 and in 2022, on and on, "
    "about a quick brown fox that jumps over the lazy dog"
)

Config = dict[str, Any]

COMMON: Config = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-3,  # large enough to show when it is ignored
    "tie_word_embeddings": True,
    "bos_token_id": VOCABULARY - 3,
    "eos_token_id": VOCABULARY - 1,
}


@dataclass
class Fixture:
    """A checkpoint: its class in transformers, what its config adds to COMMON, and how it is stored."""

    architecture: str
    config: Config = field(default_factory=dict)
    tokenizer: str = "qwen2"  # llama.cpp's name for the pre-tokenizer
    dtype: torch.dtype = torch.bfloat16
    old_spelling: bool = False
    mxfp4: bool = False
    save: Config = field(default_factory=dict)

    @property
    def is_gemma(self) -> bool:
        return self.architecture.startswith("Gemma4")


def rope(kind: str = "default", theta: float = 50000.0, **more: Any) -> Config:
    return {"rope_parameters": {"rope_type": kind, "rope_theta": theta, **more}}


UNTIED = {"tie_word_embeddings": False}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LLAMA3_ROPE = rope(
    "llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=128
)
ODD = {"hidden_size": 42, "intermediate_size": 53, "num_attention_heads": 3, "num_key_value_heads": 1}
SLIDING = {
    "use_sliding_window": True,
    "sliding_window": 8,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
}
HYBRID = {
    "head_dim": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 8,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    **rope(partial_rotary_factor=0.25, mrope_interleaved=True, mrope_section=[2, 1, 1]),
}
FOUR_HYBRID_LAYERS = {"num_hidden_layers": 4, "layer_types": 3 * ["linear_attention"] + ["full_attention"]}
VISION = {
    "depth": 1,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_heads": 2,
    "patch_size": 2,
    "out_hidden_size": 64,
    "num_position_embeddings": 4,
}
SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "sliding_window": 8}
GEMMA = SMALL | {"head_dim": 16, "global_head_dim": 32, "num_key_value_heads": 1, "final_logit_softcapping": 3.0}
SLIDING_FULL = ["sliding_attention", "full_attention"]
KEYS_AS_VALUES = {"attention_k_eq_v": True, "num_key_value_heads": 2, "num_global_key_value_heads": 1}
GPT_OSS = SMALL | {
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "head_dim": 8,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "swiglu_limit": 1.0,  # low enough to show when it is ignored
    **rope("yarn", 150000.0, factor=32.0, original_max_position_embeddings=64, truncate=False),
    **UNTIED,
}

FIXTURES = {
    "llama": Fixture("LlamaForCausalLM", rope(), "smollm", old_spelling=True),
    "llama3": Fixture(
        "LlamaForCausalLM",
        LLAMA3_ROPE | UNTIED,
        "llama-bpe",
        torch.float16,
        old_spelling=True,
        save={"max_shard_size": "150KB"},
    ),
    "llama-odd": Fixture(
        "LlamaForCausalLM",
        ODD | UNTIED | rope("linear", factor=2.0) | {"attention_bias": True, "mlp_bias": True},
        "smollm",
        torch.float32,
    ),
    "mistral": Fixture("MistralForCausalLM", rope() | {"sliding_window": 8}, "smollm"),
    "qwen2": Fixture("Qwen2ForCausalLM", rope(), old_spelling=True),
    "qwen3": Fixture("Qwen3ForCausalLM", rope() | {"head_dim": 32}),
    "qwen3-yarn": Fixture(
        "Qwen3ForCausalLM",
        rope("yarn", factor=4.0, original_max_position_embeddings=512) | {"head_dim": 16},
        old_spelling=True,
    ),
    "qwen3-sliding": Fixture("Qwen3ForCausalLM", rope() | SLIDING | {"head_dim": 16}),
    "qwen3moe": Fixture(
        "Qwen3MoeForCausalLM",
        rope() | EXPERTS | UNTIED | {"head_dim": 16, "norm_topk_prob": True, "mlp_only_layers": [1]},
        old_spelling=True,
    ),
    "qwen3moe-fused": Fixture(
        "Qwen3MoeForCausalLM",
        rope() | EXPERTS | {"num_hidden_layers": 4, "norm_topk_prob": False, "decoder_sparse_step": 2},
        save={"save_original_format": False},
    ),
    "qwen35": Fixture("Qwen3_5ForCausalLM", HYBRID | FOUR_HYBRID_LAYERS, save={"save_original_format": False}),
    "qwen35-vl": Fixture("Qwen3_5ForConditionalGeneration", HYBRID | {"linear_num_value_heads": 2}),
    "qwen35moe": Fixture("Qwen3_5MoeForCausalLM", HYBRID | EXPERTS | UNTIED | {"shared_expert_intermediate_size": 32}),
    "gemma4": Fixture(  # as E2B
        "Gemma4ForConditionalGeneration",
        GEMMA
        | {"num_hidden_layers": 5, "layer_types": ["sliding_attention", *SLIDING_FULL * 2], "num_kv_shared_layers": 2}
        | {"use_double_wide_mlp": True, "hidden_size_per_layer_input": 4, "vocab_size_per_layer_input": VOCABULARY},
        "gemma4",
        old_spelling=True,
    ),
    "gemma4-moe": Fixture(  # as 26B-A4B
        "Gemma4ForCausalLM",
        GEMMA
        | KEYS_AS_VALUES
        | {"num_hidden_layers": 2, "layer_types": SLIDING_FULL, "hidden_size_per_layer_input": 0}
        | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 16},
        "gemma4",
    ),
    "gemma4-unified": Fixture(  # as 12B
        "Gemma4UnifiedForConditionalGeneration",
        GEMMA | KEYS_AS_VALUES | {"num_hidden_layers": 2, "layer_types": SLIDING_FULL, "global_head_dim": 512},
        "gemma4",
        old_spelling=True,
    ),
    "gptoss": Fixture("GptOssForCausalLM", GPT_OSS | {"intermediate_size": 24}, "gpt-4o", old_spelling=True),
    "gptoss-mxfp4": Fixture("GptOssForCausalLM", GPT_OSS, "gpt-4o", old_spelling=True, mxfp4=True),
}


def split_words(digits: str) -> Any:
    words = (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return pre_tokenizers.Split(Regex(words), "isolated")


def byte_level_tokenizer(family: str) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ignore_merges=family in ("llama-bpe", "gpt-4o")))
    split = {
        "smollm": pre_tokenizers.Digits(individual_digits=True),
        "llama-bpe": split_words(r"\p{N}{1,3}"),
        "qwen2": split_words(r"\p{N}"),
        "gpt-4o": pre_tokenizers.Split(Regex(O200K), "isolated"),
    }[family]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=family == "smollm")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(  # type: ignore[no-untyped-call]
        vocab_size=VOCABULARY - len(SPECIAL), initial_alphabet=to_bytes.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    return tokenizer


def gemma_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", MARK)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.decoder = decoders.Sequence([decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse()])
    trainer = trainers.BpeTrainer(  # type: ignore[no-untyped-call]
        vocab_size=VOCABULARY - len(SPECIAL), special_tokens=[f"<0x{b:02X}>" for b in range(256)], show_progress=False
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    return Tokenizer.from_str(json.dumps(json.loads(tokenizer.to_str()) | {"added_tokens": []}))


def write_tokenizer(folder: Path, family: str) -> None:
    """Write a tiny vocabulary behind the pipeline that the family's real tokenizer has."""
    tokenizer = gemma_tokenizer() if family == "gemma4" else byte_level_tokenizer(family)
    tokenizer.add_special_tokens(SPECIAL)
    assert tokenizer.get_vocab_size() == VOCABULARY
    if family == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    if family in ("llama-bpe", "gemma4"):
        begin = [(SPECIAL[0], COMMON["bos_token_id"])]
        tokenizer.post_processor = processors.TemplateProcessing(single=f"{SPECIAL[0]} $A", special_tokens=begin)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": SPECIAL[0], "eos_token": SPECIAL[2]}
    write_json(folder / "tokenizer_config.json", settings | {"chat_template": CHATML})


def write_json(path: Path, value: Config) -> None:
    path.write_text(json.dumps(value, indent=2, sort_keys=True) + "\n")


def randomise(model: torch.nn.Module) -> None:
    """Replace the initial weights, which are so small or so uniform that most mistakes would not show."""
    for name, parameter in model.named_parameters():
        noise = torch.randn_like(parameter)
        if "embed_tokens" in name or "lm_head" in name:
            parameter.data = 0.25 * noise
        elif name.endswith("A_log"):
            parameter.data = noise - 2  # slow decay, so that the recurrent state matters many tokens later
        elif name.endswith("model.norm.weight"):
            parameter.data += noise - 1  # both signs, or a tied head repeats its input
        elif name.endswith(("router.scale", "per_expert_scale", "sinks")):
            parameter.data = 1 + 0.5 * noise
        elif "norm" in name:
            parameter.data += 0.3 * noise
        elif parameter.ndim == 1:
            parameter.data = 0.1 * noise
        else:
            gain = 0.3 if "o_proj" in name else 1.0  # attention averages, which pulls greedy text into a loop
            parameter.data = gain * noise / parameter.shape[-1] ** 0.5
    modules: Any = model.modules()
    for module in modules:
        if hasattr(module, "layer_scalar"):
            module.layer_scalar.uniform_(0.5, 1.5)
            module.self_attn.q_norm.weight.data *= 2 / module.self_attn.head_dim**0.5  # Gemma does not scale scores.


def use_old_spelling(path: Path) -> None:
    """Rewrite a config as transformers 4 wrote it, which is what most published checkpoints have."""
    config = json.loads(path.read_text())
    scaling = config.pop("rope_parameters")
    config["rope_theta"] = scaling.pop("rope_theta")
    config["rope_scaling"] = None if scaling["rope_type"] == "default" else scaling
    config["torch_dtype"] = config.pop("dtype")
    config.pop("layer_types", None)
    if "num_local_experts" in config and config["model_type"] != "gpt_oss":
        config["num_experts"] = config.pop("num_local_experts")
    if config["model_type"] == "llama":
        del config["head_dim"]
    write_json(path, config)


def use_released_gemma(folder: Path, fixture: Fixture) -> None:
    """Name the global heads as Gemma 4's released configs do."""
    config = json.loads((folder / "config.json").read_text())
    del config["text_config"]["per_layer_config"]
    config["text_config"] |= {key: fixture.config.get(key) for key in ["global_head_dim", "num_global_key_value_heads"]}
    write_json(folder / "config.json", config)


def add_unused_gemma_tensors(path: Path, fixture: Fixture) -> None:
    """Add a tensor of another sense, and one of the key projections that layers with shared keys still have."""
    tensors = load_file(path) | {"model.embed_vision.embedding_projection.weight": torch.zeros(4, 4)}
    if fixture.config.get("num_kv_shared_layers"):
        tensors["model.language_model.layers.4.self_attn.k_proj.weight"] = torch.zeros(4, 4)
    save_file(tensors, path, metadata={"format": "pt"})


def draw_mxfp4(model: Any) -> dict[str, torch.Tensor]:
    """Give gpt-oss's experts random weights in MXFP4, as transformers decodes them, and return what a file stores."""
    stored: dict[str, torch.Tensor] = {}
    for name, parameter in model.named_parameters():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            experts, inputs, outputs = parameter.shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
            scales = torch.randint(122, 125, blocks.shape[:-1], dtype=torch.uint8)
            parameter.data = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
            stored |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
    return stored


def store_mxfp4(folder: Path, stored: dict[str, torch.Tensor]) -> None:
    tensors = {name: t for name, t in load_file(folder / "model.safetensors").items() if f"{name}_blocks" not in stored}
    save_file(tensors | stored, folder / "model.safetensors", metadata={"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    unconverted = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
    config["quantization_config"] = {"quant_method": "mxfp4", "modules_to_not_convert": unconverted}
    write_json(folder / "config.json", config)


def use_released_layout(path: Path) -> None:
    """Add what Qwen3.5's released files have and transformers does not save: a draft head and some F32 tensors."""
    tensors = load_file(path)
    tensors |= {name: t.float() for name, t in tensors.items() if name.endswith(("A_log", "linear_attn.norm.weight"))}
    tensors["mtp.norm.weight"] = torch.zeros(COMMON["hidden_size"], dtype=torch.bfloat16)
    save_file(tensors, path, metadata={"format": "pt"})


def write_checkpoint(folder: Path, fixture: Fixture) -> None:
    cls = getattr(transformers, fixture.architecture)
    config = json.loads(json.dumps(COMMON | fixture.config))  # transformers changes what it is given
    multimodal = fixture.architecture.endswith("ConditionalGeneration")
    if multimodal:
        config = {"text_config": config, "vision_config": None if fixture.is_gemma else VISION}
        config["tie_word_embeddings"] = True
    model = cls(cls.config_class(**config))
    randomise(model)
    shutil.rmtree(folder, ignore_errors=True)
    model.to(fixture.dtype).save_pretrained(folder, **fixture.save)
    if fixture.old_spelling and fixture.is_gemma:
        use_released_gemma(folder, fixture)
    elif fixture.old_spelling:
        use_old_spelling(folder / "config.json")
    if multimodal and not fixture.is_gemma:
        use_released_layout(folder / "model.safetensors")
    write_tokenizer(folder, fixture.tokenizer)


def load(folder: Path, fixture: Fixture) -> Any:
    model, report = getattr(transformers, fixture.architecture).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def write_expected(path: Path, model: Any) -> None:
    """Write, little-endian: four int32 sizes, the tokens, then as F32 the logits, the final state and each layer's."""
    text = getattr(model.model, "language_model", model.model)
    states: list[torch.Tensor] = []
    hooks = [m.register_forward_hook(lambda _m, _in, out: states.append(out)) for m in [*text.layers, text.norm]]
    tokens = torch.randint(VOCABULARY, (1, TOKENS))
    logits = model(tokens).logits
    for hook in hooks:
        hook.remove()
    *layers, hidden = states
    sizes = torch.tensor([TOKENS, VOCABULARY, hidden.shape[-1], len(layers)])
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"".join(t.numpy().tobytes() for t in [sizes.int(), tokens.int(), logits, hidden, *layers]))


def distinct_greedy_tokens(model: Any) -> int:
    answer = model.generate(torch.tensor([[1, 2, 3]]), min_new_tokens=48, max_new_tokens=48, do_sample=False)
    return len(answer.unique())


def main() -> None:
    torch.set_grad_enabled(False)
    for name in sys.argv[1:] or FIXTURES:
        folder, fixture = TESTDATA / name, FIXTURES[name]
        torch.manual_seed(zlib.crc32(name.encode()))
        write_checkpoint(folder, fixture)
        model = load(folder, fixture)
        if fixture.mxfp4:
            store_mxfp4(folder, draw_mxfp4(model))
        if fixture.is_gemma and fixture.old_spelling:
            add_unused_gemma_tensors(folder / "model.safetensors", fixture)
        write_expected(TESTDATA / "expected" / f"{name}.bin", model)
        print(f"{name}: {distinct_greedy_tokens(model)} distinct tokens in a greedy text of 51")


if __name__ == "__main__":
    main()
