"""The frozen target: any causal language model that transformers loads."""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, AttentionMaskInterface, AutoModelForCausalLM, PreTrainedTokenizerFast
from transformers.cache_utils import DynamicCache, DynamicLayer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask
from transformers.utils import logging

from . import InputError
from .chat import Chat
from .tables import Tables

# cuDNN's kernel is left out, as it plans anew for every shape.
ANY_SHAPE_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_STEP_VALUES = 1 << 26  # Bounds the activations of a pass over given tokens.
_NEEDED = ("rope_theta", "rms_norm_eps", "num_key_value_heads", "max_position_embeddings")


@cache
def fused(function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """Compiles for a GPU. On a CPU compiling costs more than it saves."""
    return torch.compile(function, dynamic=False) if device.type == "cuda" else function


def check_folder(name: str) -> None:
    """Keeps a mistyped path from being reported as a faulty Hugging Face name."""
    if (name.startswith(".") or Path(name).is_absolute()) and not Path(name).is_dir():
        raise InputError(f"{name} is not a folder")


def one_line(error: Exception) -> str:
    """A library's message, which may run to pages, cut to fit in ours."""
    return " ".join(str(error).split())[:300]


class Target:
    def __init__(self, name: str, device: torch.device, dtype: torch.dtype, thinking: bool = False) -> None:
        AttentionInterface.register("specdec", _attention)
        AttentionMaskInterface.register("specdec", sdpa_mask)
        logging.disable_progress_bar()
        if name.lower().endswith(".gguf"):
            raise InputError(f"{name}: train on the model's safetensors; the drafter then serves its GGUF files too")
        check_folder(name)
        try:
            model, report = AutoModelForCausalLM.from_pretrained(
                name, dtype=dtype, attn_implementation="specdec", output_loading_info=True
            )
            # AutoTokenizer may overrule tokenizer.json, which specdec follows, or invent a tokenizer if there is none.
            tokenizer = PreTrainedTokenizerFast.from_pretrained(name)
        except Exception as error:  # The libraries' errors for a faulty file share no narrower class.
            raise InputError(f"cannot load {name}; give a Hugging Face name or folder: {one_line(error)}") from None
        if missing := report["missing_keys"]:  # transformers fills them with random numbers.
            raise InputError(f"{name} is not a whole language model: it lacks {min(missing)}")
        self.chat = Chat(tokenizer, thinking)
        model.to(device).eval().requires_grad_(False)
        self.name, self.device, self.dtype = name, device, dtype
        self.config, self.inner = model.config.get_text_config(), model.get_decoder()
        given = self.config.to_dict() | (getattr(self.config, "rope_parameters", None) or {})
        if lacking := [key for key in _NEEDED if key not in given]:
            raise InputError(f"{name}: {self.config.model_type} is not supported, as it has no {lacking[0]}")
        renamed = "cache" in inspect.signature(self.inner.forward).parameters  # As it is in later versions of 5.
        self._cache_argument = "cache" if renamed else "past_key_values"
        self.tables = Tables(model.get_input_embeddings().weight, model.get_output_embeddings().weight)
        self.embedding, self.head = self.tables.embedding, self.tables.head
        stops = model.generation_config.eos_token_id
        stops = [self.chat.tokenizer.eos_token_id, *(stops if isinstance(stops, list) else [stops])]
        self.stops = torch.tensor([stop for stop in stops if stop is not None], device=device)
        self.head_dim: int = getattr(self.config, "head_dim", None) or (
            self.config.hidden_size // self.config.num_attention_heads
        )

    def fingerprint(self) -> str:
        """A hash of a sample of every weight, rounded to BF16 so that it is the same on any device."""
        samples = [weight.flatten()[:: 1 + weight.numel() // 256].bfloat16() for weight in self.inner.parameters()]
        return hashlib.sha256(torch.cat(samples).float().cpu().numpy().tobytes()).hexdigest()

    def compile_layers(self) -> None:
        """Speeds up `capture` at a few fixed shapes. Layers of one kind share their compiled code."""
        for layer in self.inner.layers:
            layer.forward = fused(layer.forward, self.device)

    @torch.no_grad()
    def capture(self, tokens: Tensor, taps: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The residual streams after the tapped layers, side by side, and the final normed hidden state."""
        kept: dict[Any, Tensor] = {}
        layers = [self.inner.layers[tap] for tap in taps]
        hooks = [layer.register_forward_hook(lambda module, _, out: kept.update({module: out})) for layer in layers]
        try:
            final = self.inner(tokens, use_cache=False).last_hidden_state
        finally:
            for hook in hooks:
                hook.remove()
        return torch.cat([kept[layer] for layer in layers], -1), final

    def new_cache(self, length: int) -> Any:
        states = DynamicCache(config=self.config)
        states.layers = [_ReservedLayer(length) if type(layer) is DynamicLayer else layer for layer in states.layers]
        return states

    @torch.no_grad()
    def step(self, tokens: Tensor, states: Any) -> Tensor:
        """Feeds more tokens to every row, and returns the last one's final hidden state."""
        at_once = max(1, _STEP_VALUES // (len(tokens) * self.config.hidden_size))
        with torch.compiler.set_stance("force_eager"), sdpa_kernel(ANY_SHAPE_KERNELS):
            for part in tokens.split(at_once, 1):
                hidden = self.inner(part, use_cache=True, **{self._cache_argument: states}).last_hidden_state
        return hidden[:, -1]

    def rows_that_fit(self, length: int) -> int:
        """How many conversations of this length to write at once."""
        if self.device.type != "cuda":
            return 16
        config = self.config
        keys = 2 * config.num_hidden_layers * config.num_key_value_heads * self.head_dim * length
        row_bytes = keys * self.dtype.itemsize + 8 * config.vocab_size
        torch.cuda.empty_cache()
        rows = max(1, int(0.7 * torch.cuda.mem_get_info(self.device)[0] / row_bytes))
        step = 1 << max(0, rows.bit_length() - 4)  # Rounding keeps the count, and so the compiled shapes, steady.
        return rows // step * step


class _ReservedLayer(DynamicLayer):
    """Keys and values in memory reserved once. The stock layer copies all of them for every token."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity, self.length = capacity, 0

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if self.length == 0:
            self.lazy_initialization(keys, values)
            self.store = keys.new_empty(2, *keys.shape[:2], self.capacity, keys.shape[3])
        start, self.length = self.length, self.length + keys.shape[2]
        self.store[0, :, :, start : self.length] = keys
        self.store[1, :, :, start : self.length] = values
        self.keys, self.values = self.store[:, :, :, : self.length]
        return self.keys, self.values


def _attention(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any) -> Any:
    if query.is_cuda and mask is None and query.shape[2] == 1:
        from . import decode_kernel  # Triton comes only with PyTorch's GPU builds.

        if decode_kernel.fits(query, key, value):
            return decode_kernel.attend(query, key, value, options["scaling"]), None
    if query.is_cuda and mask is None and query.dtype == torch.float32:
        # With grouped heads in F32, PyTorch would store every score.
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    return sdpa_attention_forward(module, query, key, value, mask, **options)
