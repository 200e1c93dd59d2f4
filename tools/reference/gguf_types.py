"""Write a matrix in each of GGUF's block types with ggml's quantisers, and record how the gguf package decodes them.

Usage: python tools/reference/gguf_types.py LLAMA_CPP_CHECKOUT PATH_OF_LIBGGML_BASE
"""

import ctypes
import hashlib
import importlib
import json
import sys
import zlib
from pathlib import Path

import numpy as np

TESTDATA = Path(__file__).resolve().parents[2] / "internal" / "checkpoint" / "testdata"
TYPES = [
    *("Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"),
    *("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_NL", "IQ4_XS", "MXFP4"),
]
ROWS, COLS = 2, 512
NOISE_BLOCKS = 1024  # enough to meet every entry of a codebook


def checksum(values: np.ndarray) -> int:
    """Neither the sign of a zero nor the bits of a NaN count."""
    return zlib.crc32((np.where(np.isnan(values), 0, values) + 0.0).astype("<f4").tobytes())


def main() -> None:
    sys.path.insert(0, str(Path(sys.argv[1]) / "gguf-py"))
    gguf, quantize = importlib.import_module("gguf"), ctypes.CDLL(sys.argv[2]).ggml_quantize_chunk
    quantize.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3, ctypes.c_void_p]
    writer = gguf.GGUFWriter(TESTDATA / "types.gguf", "llama")
    sizes = {"block_count": len(TYPES), "embedding_length": COLS, "feed_forward_length": 1, "context_length": 1}
    for key, size in (sizes | {"attention.head_count": 1}).items():
        writer.add_uint32(f"llama.{key}", size)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tensor("token_embd.weight", np.zeros((1, 1), np.float32))
    random, importance, expected = np.random.default_rng(0), np.ones(COLS, np.float32), {}
    for layer, name in enumerate(TYPES):
        kind = gguf.GGMLQuantizationType[name]
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        values = random.standard_normal((ROWS, COLS), np.float32) / 16
        stored = np.zeros((ROWS, COLS // block_values * block_bytes), np.uint8)
        quantize(kind, values.ctypes.data, stored.ctypes.data, 0, ROWS, COLS, importance.ctypes.data)
        writer.add_tensor(f"blk.{layer}.attn_v.weight", stored, raw_dtype=kind)
        noise = np.frombuffer(hashlib.shake_128(name.encode()).digest(NOISE_BLOCKS * block_bytes), np.uint8)
        with np.errstate(all="ignore"):
            expected[name] = {
                "layer": layer,
                "stored": checksum(gguf.dequantize(stored, kind)),
                "noise": checksum(gguf.dequantize(noise.reshape(NOISE_BLOCKS, -1), kind)),
            }
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    (TESTDATA / "types.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
