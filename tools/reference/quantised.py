"""Write the quantised safetensors of internal/quantised, each with its own tool, and record how the tool decodes it.

Usage: python tools/reference/quantised.py
It needs compressed-tensors, autoawq, auto-gptq, auto-round, nvidia-modelopt, mlx and mlx-lm, but no GPU.
"""

import importlib
import importlib.util
import json
import shutil
import sys
import tempfile
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import numpy as np
import torch
from safetensors.torch import load_file, save_file

INTERNAL = Path(__file__).resolve().parents[2] / "internal"
FIXTURES = INTERNAL / "fixture" / "testdata"
TESTDATA = INTERNAL / "quantised" / "testdata"
OUT, IN = 32, 128
TOKENS = list(range(3, 64, 5))

Tensors = dict[str, torch.Tensor]
Sample = tuple[dict[str, Any], Tensors, torch.Tensor]  # config.json, the stored tensors, and their decoding


def inner(module: str) -> ModuleType:
    """Import a module without its packages' __init__, which in these tools need an old torch or transformers."""
    parts = module.split(".")
    for package in (".".join(parts[:n]) for n in range(1, len(parts))):
        if package not in sys.modules and (spec := importlib.util.find_spec(package)):
            sys.modules[package] = importlib.util.module_from_spec(spec)
    return importlib.import_module(module)


def linear(dtype: torch.dtype, rows: int = OUT, cols: int = IN) -> torch.nn.Linear:
    layer = torch.nn.Linear(cols, rows, bias=False, dtype=dtype)
    layer.weight.data = (torch.randn(rows, cols) * torch.rand(rows, 1) / 16).to(dtype)
    return layer


def calibrate(layer: Any) -> None:
    """Give a layer of compressed-tensors the scales of its least and greatest weights."""
    helpers = importlib.import_module("compressed_tensors.quantization.utils.helpers")
    args, weight = layer.quantization_scheme.weights, layer.weight.data
    rows, cols = weight.shape
    height, width = args.block_structure or (rows if args.strategy == "tensor" else 1, args.group_size or cols)
    padded = torch.nn.functional.pad(weight, (0, -cols % width, 0, -rows % height))
    groups = padded.reshape(-1, height, padded.shape[1] // width, width)
    whole = None
    if hasattr(layer, "weight_global_scale"):
        whole = layer.weight_global_scale.data = helpers.generate_gparam(weight.min().float(), weight.max().float())
    scale, zero = helpers.calculate_qparams(groups.amin((1, 3)), groups.amax((1, 3)), args, whole)
    layer.weight_scale.data = scale.reshape(layer.weight_scale.shape).to(layer.weight_scale.dtype)
    layer.weight_zero_point.data = zero.reshape(layer.weight_zero_point.shape).to(layer.weight_zero_point.dtype)


def compress(model: torch.nn.Module, groups: dict[str, Any]) -> Any:
    package = importlib.import_module("compressed_tensors.quantization")
    config = package.QuantizationConfig(config_groups=groups, ignore=["lm_head"])
    package.apply_quantization_config(model, config)
    for layer in model.modules():
        if hasattr(layer, "weight_scale"):
            calibrate(layer)
        for name in ("input_scale", "input_global_scale"):
            if hasattr(layer, name):
                getattr(layer, name).data.fill_(1)
    compressor = importlib.import_module("compressed_tensors.compressors").ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    return compressor


def compressed(scheme: str | dict[str, Any], rows: int = OUT, cols: int = IN) -> Sample:
    model = torch.nn.ModuleDict({"layer": linear(torch.bfloat16, rows, cols)})
    groups = {scheme: ["Linear"]} if isinstance(scheme, str) else {"g": {"targets": ["Linear"], "weights": scheme}}
    compressor = compress(model, groups)
    layer: Any = model["layer"]
    stored = {name: t.clone() for name, t in layer.state_dict().items()}
    with tempfile.TemporaryDirectory() as scratch:
        compressor.update_config(scratch)
        config = json.loads((Path(scratch) / "config.json").read_text())
    if "weight_global_scale" in stored:  # Its decompressor always rounds FP4 to bfloat16, so these are its two steps.
        unpack = importlib.import_module("compressed_tensors.compressors.nvfp4.helpers").unpack_fp4_from_uint8
        dequantize = importlib.import_module("compressed_tensors.quantization").dequantize
        levels, scale = unpack(stored["weight_packed"], rows, cols).float(), stored["weight_scale"].float()
        args, whole = layer.quantization_scheme.weights, stored["weight_global_scale"]
        return config, stored, dequantize(levels, scale, args=args, global_scale=whole)
    if layer.weight_scale.is_floating_point():
        layer.weight_scale.data = layer.weight_scale.data.float()  # It decodes in the type of the scales.
    compressor.decompress_model(model)
    return config, stored, layer.weight.data


def fp8_blocks() -> Sample:
    """transformers' FP8, which DeepSeek and Qwen release."""
    fp8 = importlib.import_module("transformers.integrations.finegrained_fp8")
    config = importlib.import_module("transformers").FineGrainedFP8Config(weight_block_size=(16, 64))
    quantizer = type("Quantizer", (), {"quantization_config": config})
    stored = fp8.Fp8Quantize(quantizer).convert({"layer.weight": [linear(torch.float32).weight.data]})
    stored = {name.removeprefix("layer."): t for name, t in stored.items()}
    decoded = fp8.Fp8Dequantize(quantizer)._dequantize_one(stored["weight"], stored["weight_scale_inv"], torch.float32)
    return {"quantization_config": config.to_dict()}, stored, decoded


def min_max(weight: torch.Tensor, bits: int, group: int, symmetric: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """Stand in for the searches of AWQ and GPTQ, which choose the numbers but not their layout."""
    groups = weight.float().reshape(len(weight), -1, group)
    if symmetric:
        scales = groups.abs().amax(2) / (2 ** (bits - 1) - 1.1)
        return scales.half(), torch.full_like(scales, 2 ** (bits - 1))
    scales = (groups.amax(2) - groups.amin(2)) / (2**bits - 2.1)
    return scales.half(), (-groups.amin(2) / scales).ceil()


def awq() -> Sample:
    layer = linear(torch.float16)
    scales, zeros = (t.t().contiguous() for t in min_max(layer.weight.data, 4, 64, symmetric=False))
    packed = inner("awq.modules.linear.gemm").WQLinear_GEMM.from_linear(layer, 4, 64, scales=scales, zeros=zeros)
    decode = inner("awq.utils.packing_utils").dequantize_gemm
    config = {"quant_method": "awq", "bits": 4, "group_size": 64, "zero_point": True, "version": "gemm"}
    decoded = decode(packed.qweight, packed.qzeros, packed.scales.float(), 4, 64).t()
    return {"quantization_config": config}, packed.state_dict(), decoded


def pack_gptq(layer: torch.nn.Linear, bits: int, group: int, symmetric: bool, desc_act: bool) -> Sample:
    rows, cols = layer.weight.shape
    order, width = torch.randperm(cols) if desc_act else torch.arange(cols), group if group > 0 else cols
    scales, zeros = min_max(layer.weight.data[:, order], bits, width, symmetric)
    packed = inner("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear(bits, group, cols, rows, bias=True)
    packed.pack(layer, scales, zeros, (order.argsort() // width).int())
    stored = {name: t.clone() for name, t in packed.state_dict().items()}
    packed.scales = packed.scales.float()
    config = {"quant_method": "gptq", "bits": bits, "group_size": group, "sym": symmetric, "desc_act": desc_act}
    return {"quantization_config": config}, stored, packed(torch.eye(cols)).t()


def gptq(bits: int, group: int, symmetric: bool, desc_act: bool) -> Sample:
    return pack_gptq(linear(torch.float16), bits, group, symmetric, desc_act)


def auto_round(module: str, packing: str) -> Sample:
    with torch.random.fork_rng():
        torch.manual_seed(1)
        layer = linear(torch.float16)
    packed = inner(f"auto_round_extension.torch.{module}").QuantLinear(4, 64, IN, OUT, bias=False)
    packed.pack(layer, min_max(layer.weight.data, 4, 64, symmetric=True)[0], 8, device="cpu")
    stored = {name: t.clone() for name, t in packed.state_dict().items()}
    packed.scales = packed.scales.float()
    config = {"quant_method": "auto-round", "packing_format": packing, "data_type": "int", "bits": 4, "sym": True}
    return {"quantization_config": config}, stored, packed(torch.eye(IN)).t()


def modelopt() -> Sample:
    with mock.patch.object(torch.jit, "script", lambda function: function, create=True):  # New torch lacks it.
        tensor = importlib.import_module("modelopt.torch.quantization.qtensor").NVFP4QTensor
    packed, scale, whole = tensor.quantize(linear(torch.float32).weight.data, 16)
    decoded = packed.dequantize(torch.float32, scale=scale, double_scale=whole, block_sizes={-1: 16})
    stored = {"weight": packed._quantized_data, "weight_scale": scale, "weight_scale_2": whole}
    return {"quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"}}, stored, decoded


def mxfp4() -> Sample:
    """gpt-oss's layout. Any bytes are valid there, and transformers can write them only on a GPU."""
    blocks = torch.randint(256, (2, OUT // 2, IN // 32, 16), dtype=torch.uint8)
    scales = torch.randint(118, 124, blocks.shape[:-1], dtype=torch.uint8)
    decode = importlib.import_module("transformers.integrations.mxfp4").convert_moe_packed_tensors
    decoded = decode(blocks, scales, dtype=torch.float32).transpose(1, 2)
    config = {"quantization_config": {"quant_method": "mxfp4"}}
    return config, {"weight_blocks": blocks, "weight_scales": scales}, decoded


def mlx(bits: int, group: int, mode: str = "affine") -> Sample:
    mx = importlib.import_module("mlx.core")
    settings = {"bits": bits, "group_size": group, "mode": mode}
    packed, *terms = mx.quantize(mx.array(linear(torch.float16).weight.data.numpy()), **settings)
    stored = dict(zip(("weight", "scales", "biases"), (packed, *terms), strict=False))
    wide = [t.astype(mx.float32) if mode == "affine" else t for t in terms]
    decoded = torch.tensor(np.array(mx.dequantize(packed, *wide, dtype=mx.float32, **settings)))
    return {"quantization": settings}, {name: torch.tensor(np.array(t)) for name, t in stored.items()}, decoded


def write_matrices() -> None:
    samples = {
        "ct-fp8-tensor": compressed("FP8"),
        "ct-fp8-channel": compressed("FP8_DYNAMIC", cols=70),
        "ct-fp8-block": compressed("FP8_BLOCK", rows=6, cols=320),
        "ct-mxfp8": compressed("MXFP8A16"),
        "ct-int8": compressed("W8A8"),
        "ct-w8": compressed("W8A16"),
        "ct-w4": compressed("W4A16", cols=256),
        "ct-w4-asymmetric": compressed({"num_bits": 4, "group_size": 32, "symmetric": False}, rows=20),
        "ct-w4-16": compressed({"num_bits": 4, "group_size": 16}),
        "ct-w3": compressed("W3A16"),
        "ct-nvfp4": compressed("NVFP4"),
        "ct-mxfp4": compressed("MXFP4A16"),
        "fp8": fp8_blocks(),
        "awq": awq(),
        "gptq": gptq(4, 64, symmetric=True, desc_act=False),
        "gptq-desc-act": gptq(4, 32, symmetric=False, desc_act=True),
        "gptq-3": gptq(3, 64, symmetric=False, desc_act=False),
        "gptq-8": gptq(8, -1, symmetric=True, desc_act=False),
        "modelopt": modelopt(),
        "mxfp4": mxfp4(),
        **{f"mlx-{bits}": mlx(bits, 64) for bits in (2, 3, 4, 5, 6, 8)},
        "mlx-mxfp4": mlx(4, 32, "mxfp4"),
        "mlx-mxfp8": mlx(8, 32, "mxfp8"),
        "mlx-nvfp4": mlx(4, 16, "nvfp4"),
        "auto-round": auto_round("qlinear_torch", "auto_round"),
        "auto-round-gptq": auto_round("qlinear_torch_zp", "auto_round:auto_gptq"),
    }
    described = {}
    for name, (config, stored, decoded) in samples.items():
        save_file({f"layer.{key}": t.contiguous() for key, t in stored.items()}, TESTDATA / f"{name}.safetensors")
        values = (decoded.detach().float() + 0.0).contiguous()  # Adding zero drops the sign of a zero.
        described[name] = {"config": config, "shape": list(values.shape), "crc32": zlib.crc32(values.numpy().tobytes())}
    lines = (f"{json.dumps(name)}: {json.dumps(sample)}" for name, sample in described.items())
    (TESTDATA / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_gptq_model() -> None:
    """Pack a whole model. AutoGPTQ gives every layer a bias, whether or not the model has one."""
    transformers, out = importlib.import_module("transformers"), TESTDATA / "gptq-llama"
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, vocab_size=64, initializer_range=0.1)
    model = transformers.LlamaForCausalLM(config)
    tensors = {name: t.half() for name, t in model.state_dict().items()}
    model.load_state_dict(tensors)
    for name, layer in model.model.named_modules(prefix="model"):
        if isinstance(layer, torch.nn.Linear):
            settings, stored, layer.weight.data = pack_gptq(layer, 4, 32, symmetric=False, desc_act=True)
            tensors |= {f"{name}.{key}": t for key, t in stored.items()}
            del tensors[f"{name}.weight"]
    out.mkdir()
    save_file(tensors, out / "model.safetensors")
    (out / "config.json").write_text(json.dumps(config.to_diff_dict() | settings) + "\n")
    write_logits(out, model(torch.tensor([TOKENS])).logits[0, -1].tolist())


def write_logits(folder: Path, logits: list[float]) -> None:
    (folder / "expected.json").write_text(
        json.dumps({"tokens": TOKENS, "logits": [round(x, 6) for x in logits]}) + "\n"
    )


def write_mlx_model() -> None:
    """Convert a whole model, since mlx-lm also renames tensors, stacks experts and shifts norms."""
    mx, utils = importlib.import_module("mlx.core"), importlib.import_module("mlx_lm.utils")
    out = TESTDATA / "mlx-qwen35moe"
    with tempfile.TemporaryDirectory() as scratch:
        folder, text = Path(scratch), json.loads((FIXTURES / "qwen35moe" / "config.json").read_text())
        text |= {"layer_types": text["layer_types"][:2], "num_hidden_layers": 2, "full_attention_interval": 2}
        (folder / "config.json").write_text(json.dumps({"model_type": "qwen3_5_moe", "text_config": text}))
        tensors = load_file(FIXTURES / "qwen35moe" / "model.safetensors")
        for layer in range(2):  # It takes experts only as the releases store them.
            prefix = f"model.layers.{layer}.mlp.experts"
            gate, up, down = (
                torch.stack([tensors.pop(f"{prefix}.{e}.{name}_proj.weight") for e in range(text["num_experts"])])
                for name in ("gate", "up", "down")
            )
            tensors |= {f"{prefix}.gate_up_proj": torch.cat([gate, up], 1), f"{prefix}.down_proj": down}
        save_file({key: t for key, t in tensors.items() if ".layers.2." not in key}, folder / "model.safetensors")
        model, config = utils.quantize_model(*utils.load_model(folder), group_size=32, bits=4)
    utils.save_model(out, model)
    utils.save_config(config, out / "config.json")
    (out / "model.safetensors.index.json").unlink()
    model.set_dtype(mx.float32)
    write_logits(out, model(mx.array([TOKENS]))[0, -1].tolist())


def main() -> None:
    torch.manual_seed(0)
    shutil.rmtree(TESTDATA, ignore_errors=True)
    TESTDATA.mkdir()
    write_matrices()
    write_gptq_model()
    write_mlx_model()


if __name__ == "__main__":
    main()
