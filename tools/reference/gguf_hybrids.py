"""Write the Qwen3.5 samples of internal/checkpoint with llama.cpp's converter and quantiser.

Usage: python tools/reference/gguf_hybrids.py LLAMA_CPP_CHECKOUT FOLDER_OF_ITS_PROGRAMS
The originals are not kept, since the tests compute their weights by the same formula.
"""

import json
import shutil
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

import torch
import transformers
from gguf_samples import FIXTURES, TESTDATA, convert, run
from safetensors.torch import load_file, save_file

HIDDEN = 32
TOKENS = list(range(5, 300, 25))
COMMON = {
    "hidden_size": HIDDEN,
    "head_dim": 16,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "num_hidden_layers": 2,
    "mtp_num_hidden_layers": 1,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_key_head_dim": 8,
    "linear_conv_kernel_dim": 3,
    "partial_rotary_factor": 0.5,
    "rope_theta": 50000,
    "rms_norm_eps": 1e-4,
    "max_position_embeddings": 2048,
    "vocab_size": 300,
}
# The numbers of value heads make the converter's reordering differ from its inverse. A Q4_K block of the dense
# model's out_proj spans eight heads, and a Q5_0 block of the other's spans two.
DENSE = {"intermediate_size": 32, "linear_num_value_heads": 8, "linear_value_head_dim": 32, "tie_word_embeddings": True}
EXPERTS = {
    "num_experts": 2,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 64,
    "linear_num_value_heads": 6,
    "linear_value_head_dim": 16,
    "tie_word_embeddings": False,
}


def invented(name: str, shape: torch.Size) -> torch.Tensor:
    values = [zlib.crc32(f"{i * i} {name}".encode()) % 1021 / 2048 - 0.25 for i in range(shape.numel())]
    return torch.tensor(values).reshape(shape)


def original(folder: Path, model_type: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Save a model with a multi-token head, which transformers lacks, and describe it."""
    config = transformers.AutoConfig.for_model(model_type, **settings)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    for path in (FIXTURES / "qwen35").glob("tokenizer*"):
        shutil.copy(path, folder)
    shapes = {name: t.shape for name, t in load_file(folder / "model.safetensors").items()}
    shapes |= {name.replace("model.layers.1.", "mtp.layers.0."): shape for name, shape in shapes.items()}
    shapes |= {
        f"mtp.{name}.weight": torch.Size([HIDDEN]) for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")
    }
    shapes["mtp.fc.weight"] = torch.Size([HIDDEN, 2 * HIDDEN])
    save_file({name: invented(name, shape) for name, shape in shapes.items()}, folder / "model.safetensors")
    logits = transformers.AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([TOKENS])).logits[0, -1]
    return {"config": settings, "shapes": shapes, "tokens": TOKENS, "logits": [round(x, 6) for x in logits.tolist()]}


def main() -> None:
    checkout, programs = map(Path, sys.argv[1:])
    sys.path[:1] = [str(checkout), str(checkout / "gguf-py")]
    samples = {
        "qwen35": ("qwen3_5_text", DENSE, [], "Q4_K"),
        "qwen35moe": ("qwen3_5_moe_text", EXPERTS, ["--fuse-gate-up-exps"], "Q5_0"),
    }
    for name, (model_type, settings, flags, out_proj) in samples.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder, wide = Path(scratch), Path(scratch) / "f32.gguf"
            (TESTDATA / f"{name}.json").write_text(json.dumps(original(folder, model_type, COMMON | settings)) + "\n")
            convert(folder, wide, "qwen35", *flags)
            types = ["--tensor-type", f"ssm_out={out_proj}", "--output-tensor-type", "Q5_0"]
            run(programs / "llama-quantize", *types, wide, TESTDATA / f"{name}.gguf", "Q4_0")


if __name__ == "__main__":
    main()
