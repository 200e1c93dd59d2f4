"""Convert the fixtures of Gemma 4 and gpt-oss with llama.cpp's converter, without rounding any weight.

Usage: python tools/reference/gguf_families.py LLAMA_CPP_CHECKOUT
"""

import importlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

from gguf_samples import FIXTURES, TESTDATA, convert
from safetensors.torch import load_file, save_file


def released_config(folder: Path, *_: object) -> dict[str, Any]:
    """The converter needs Gemma's global heads under their released names, which transformers no longer keeps."""
    config: dict[str, Any] = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    for heads in text.pop("per_layer_config", {}).values():
        text |= {"global_head_dim": heads["head_dim"], "num_global_key_value_heads": heads.get("num_key_value_heads")}
    return config


def convert_exactly(original: Path, out: Path) -> None:
    base = importlib.import_module("conversion.base").ModelBase
    with tempfile.TemporaryDirectory() as scratch, mock.patch.object(base, "load_hparams", released_config):
        folder = shutil.copytree(original, Path(scratch) / original.name)
        if not (folder / "tokenizer.json").exists():
            for path in (FIXTURES / "gemma4").glob("tokenizer*"):
                shutil.copy(path, folder)
        tensors = load_file(folder / "model.safetensors")
        save_file({name: t for name, t in tensors.items() if "vision" not in name}, folder / "model.safetensors")
        convert(folder, out, "gpt-4o", "--outtype", "bf16")


def main() -> None:
    checkout = Path(sys.argv[1])
    sys.path[:1] = [str(checkout), str(checkout / "gguf-py")]
    for name in ["gemma4", "gemma4-moe", "gptoss-mxfp4"]:
        convert_exactly(FIXTURES / name, TESTDATA / f"{name}.gguf")


if __name__ == "__main__":
    main()
