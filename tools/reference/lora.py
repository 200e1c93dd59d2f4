"""Write small random LoRA adapters with peft, and the logits of the models that they make.

Usage: python tools/reference/lora.py [NAME...]    (needs: pip install peft)
"""

import json
import sys
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model  # type: ignore[import-not-found,unused-ignore]
from safetensors.torch import load_file, save_file

INTERNAL = Path(__file__).resolve().parents[2] / "internal"
BASES = INTERNAL / "fixture" / "testdata"
TESTDATA = INTERNAL / "lora" / "testdata"
TOKENS = [5, 299, 17, 120, 3, 250, 64, 8]


@dataclass
class Case:
    """An adapter: its base among the fixtures, and what its LoraConfig has besides a rank and an alpha."""

    base: str
    config: dict[str, Any]
    vocabulary: int | None = None  # if the embedding was resized for training
    # peft's merge writes one table's change into its tied twin, with a warning. Its unmerged model is the trained one.
    merges: bool = True


def targets(*modules: str, **more: Any) -> dict[str, Any]:
    return {"target_modules": list(modules), **more}


CASES = {
    "plain": Case("llama", {"target_modules": "all-linear"}),
    "patterns": Case(
        "qwen3",
        targets(
            "q_proj",
            "v_proj",
            "down_proj",
            use_rslora=True,
            rank_pattern={"v_proj": 3, r"^model.layers.1.self_attn.q_proj": 1},
            alpha_pattern={r"layers\.2\..*": 1.5, "v_proj": 7, "proj": 100},
        ),
    ),
    "dora": Case("llama3", targets("k_proj", "up_proj", "embed_tokens", "lm_head", use_dora=True)),
    "biases": Case("qwen2", targets("q_proj", "v_proj", bias="all", lora_bias=True)),
    "tied-embedding": Case("llama", targets("embed_tokens"), merges=False),
    "tied-head": Case("llama", targets("lm_head"), merges=False),
    "kept-tied": Case("llama", targets("embed_tokens", ensure_weight_tying=True), merges=False),
    "saved-modules": Case("llama", targets("o_proj", modules_to_save=["embed_tokens", "norm", "input_layernorm"])),
    "resized": Case("llama", targets("o_proj"), vocabulary=304),
    "tokens": Case("llama", targets("o_proj", trainable_token_indices=[17, 5])),
    "experts": Case("qwen3moe", targets("q_proj", target_parameters=["experts.gate_up_proj", "experts.down_proj"])),
    "fused-experts": Case("qwen3moe-fused", targets("gate_proj", "up_proj", "down_proj", "gate")),
    "hybrid": Case("qwen35-vl", {"target_modules": "all-linear"}),
}


def load_base(case: Case) -> Any:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        BASES / case.base, dtype=torch.float32, attn_implementation="eager"
    )
    if case.vocabulary:
        model.resize_token_embeddings(case.vocabulary)
    return model


def write_adapter(folder: Path, case: Case) -> None:
    """Train by adding noise, and keep the result in BF16, which halves the fixture."""
    model = get_peft_model(load_base(case), LoraConfig(r=2, lora_alpha=3, task_type="CAUSAL_LM", **case.config))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    with tempfile.TemporaryDirectory() as saved:
        model.save_pretrained(saved, save_embedding_layers=bool(case.vocabulary))
        tensors = load_file(Path(saved) / "adapter_model.safetensors")
        config = json.loads((Path(saved) / "adapter_config.json").read_text())
    folder.mkdir(exist_ok=True)
    save_file({name: t.bfloat16() for name, t in tensors.items()}, folder / "adapter_model.safetensors")
    config["base_model_name_or_path"] = f"../fixture/testdata/{case.base}"
    (folder / "adapter_config.json").write_text(json.dumps(config) + "\n")


def write_logits(folder: Path, case: Case) -> None:
    """Write the last token's logits as little-endian F32."""
    tokens = torch.tensor([TOKENS])
    model = PeftModel.from_pretrained(load_base(case), folder).eval()
    logits = model(tokens).logits[0, -1]
    merged = model.merge_and_unload()(tokens).logits[0, -1]
    print(f"{folder.name}: merging moves the logits by {(merged - logits).norm() / logits.norm():.1e}")
    (folder / "logits.bin").write_bytes((merged if case.merges else logits).numpy().tobytes())


def main() -> None:
    for name in sys.argv[1:] or CASES:
        torch.manual_seed(zlib.crc32(name.encode()))
        write_adapter(TESTDATA / name, CASES[name])
        with torch.no_grad():
            write_logits(TESTDATA / name, CASES[name])


if __name__ == "__main__":
    main()
