"""Quantise a model with compressed-tensors, save it, and print how far that tool's own predictions are from BF16's.

Usage: python tools/reference/quantised_divergence.py MODEL_FOLDER TEXT_FILE CHUNKS OUT_FOLDER [SCHEME ...]
It scores the positions that BenchmarkDivergence does, and computes in float32.
"""

import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from quantised import compress
from safetensors.torch import save_model
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

CHUNK = 512
FP8 = {"num_bits": 8, "type": "float", "strategy": "channel"}
SCHEMES: dict[str, dict[str, Any]] = {
    "fp8": {"weights": FP8},
    "fp8-dynamic": {"weights": FP8, "input_activations": {**FP8, "strategy": "token", "dynamic": True}},
    "w4a16": {"weights": {"num_bits": 4, "group_size": 128}},
}


def widen(layer: torch.nn.Module, _: Any) -> None:
    layer.float()


def narrow(layer: torch.nn.Module, *_: Any) -> None:
    layer.bfloat16()


def predict(model: Any, chunks: torch.Tensor) -> torch.Tensor:
    """Hold one layer at a time in float32."""
    for outer in (model.model.embed_tokens, model.model.norm, model.lm_head):
        outer.float()
    for layer in model.model.layers:
        layer.register_forward_pre_hook(widen)
        layer.register_forward_hook(narrow)
    return model(chunks[:, :-1], logits_to_keep=CHUNK // 2 - 1, use_cache=False).logits.log_softmax(-1)


@torch.no_grad()
def main() -> None:
    folder, text, count, out = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4])
    tokens = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json")).encode(text.read_text())
    chunks = torch.tensor(tokens[: count * CHUNK]).reshape(count, CHUNK)
    base = predict(AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16), chunks)
    for name in sys.argv[5:] or SCHEMES:
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
        compressor = compress(model, {"all": {"targets": ["Linear"], **SCHEMES[name]}})
        shutil.copytree(folder, out / name, ignore=shutil.ignore_patterns("model*"), dirs_exist_ok=True)
        save_model(model, str(out / name / "model.safetensors"))
        compressor.update_config(str(out / name))
        compressor.decompress_model(model)
        divergence = (base.exp() * (base - predict(model, chunks))).sum(-1).mean()
        print(f"{name}: {1000 * divergence:.3f} millinats", flush=True)


if __name__ == "__main__":
    main()
