"""The DFlash drafter. DSpark adds two heads to it, and DSpine a bridge. Its layers carry their names in checkpoints."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import Mask, View, attend
from .bridge import Bridge, BridgeShape
from .heads import Confidence, Markov
from .tables import Tables

KeysAndValues = tuple[Tensor, Tensor]
Rotation = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Shape:
    hidden: int
    target_hidden: int
    ffn: int
    heads: int
    kv_heads: int
    head_dim: int
    eps: float
    rope_theta: float
    block: int
    mask_token: int
    taps: tuple[int, ...]
    windows: tuple[int | None, ...]  # One for each layer; None is full attention.
    causal: bool | None = None  # Inside a block. By default only windowed layers are.
    next_token: bool = False  # Each row guesses the token after it, as in DSpark, and not the one in its place.
    markov_rank: int = 0
    confidence_inputs: int = 0  # 0 without that head.
    candidates: int = 0  # On a GPU, specdec gives the Markov bias only to this many of a row's best tokens.
    bridge: BridgeShape | None = None

    @property
    def guesses(self) -> int:
        return self.block if self.next_token else self.block - 1

    @property
    def kind(self) -> str:
        return "dspine" if self.bridge else "dspark" if self.markov_rank else "dflash"

    @property
    def rank(self) -> int:
        return self.bridge.rank if self.bridge else self.markov_rank


class Norm(nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.float())


def _linear(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=gain * inputs**-0.5)
    return layer


def _rotate(x: Tensor, rotation: Rotation) -> Tensor:
    (cos, sin), (low, high) = rotation, x.chunk(2, -1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)


class Attention(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.split = (-1, shape.head_dim)
        self.q_proj = _linear(shape.hidden, shape.heads * shape.head_dim)
        self.k_proj = _linear(shape.hidden, shape.kv_heads * shape.head_dim)
        self.v_proj = _linear(shape.hidden, shape.kv_heads * shape.head_dim)
        self.o_proj = _linear(shape.heads * shape.head_dim, shape.hidden, 0.1)
        self.q_norm, self.k_norm = Norm(shape.head_dim, shape.eps), Norm(shape.head_dim, shape.eps)

    def keys_and_values(self, x: Tensor, rotation: Rotation) -> KeysAndValues:
        keys, values = self.k_proj(x).unflatten(-1, self.split), self.v_proj(x).unflatten(-1, self.split)
        return _rotate(self.k_norm(keys), rotation).to(values.dtype), values

    def forward(self, x: Tensor, rotation: Rotation, context: KeysAndValues, mask: Mask) -> Tensor:
        queries = _rotate(self.q_norm(self.q_proj(x).unflatten(-1, self.split)), rotation)
        keys, values = (torch.cat(both, 1) for both in zip(context, self.keys_and_values(x, rotation), strict=True))
        return self.o_proj(attend(queries, keys, values, mask).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.gate_proj, self.up_proj = _linear(shape.hidden, shape.ffn), _linear(shape.hidden, shape.ffn)
        self.down_proj = _linear(shape.ffn, shape.hidden, 0.1)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.input_layernorm, self.self_attn = Norm(shape.hidden, shape.eps), Attention(shape)
        self.post_attention_layernorm, self.mlp = Norm(shape.hidden, shape.eps), FeedForward(shape)

    def forward(self, x: Tensor, rotation: Rotation, context: KeysAndValues, mask: Mask) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), rotation, context, mask)
        return x + self.mlp(self.post_attention_layernorm(x))


class Drafter(nn.Module):
    feature_scale: Tensor

    def __init__(self, shape: Shape, tables: Tables, adapted: dict[str, Any] | None = None) -> None:
        """`adapted` says where `specdec adapt` took the drafter and its tables from."""
        super().__init__()
        self.shape, self.tables, self.adapted = shape, tables, adapted
        self.fc = _linear(len(shape.taps) * shape.target_hidden, shape.hidden)
        self.hidden_norm, self.norm = Norm(shape.hidden, shape.eps), Norm(shape.hidden, shape.eps)
        self.layers = nn.ModuleList(Layer(shape) for _ in shape.windows)
        self.markov_head = Markov(len(tables.head), shape.markov_rank) if shape.markov_rank else None
        self.confidence_head = Confidence(shape.confidence_inputs) if shape.confidence_inputs else None
        self.bridge = Bridge(shape.bridge, len(self.layers), shape.hidden, len(tables.head)) if shape.bridge else None
        self.register_buffer("feature_scale", torch.ones(self.fc.in_features))

    def rotation(self, positions: Tensor) -> Rotation:
        dim = self.shape.head_dim
        angles = positions[..., None, None] * self.shape.rope_theta ** -(
            torch.arange(0, dim, 2, device=positions.device) / dim
        )
        return angles.cos(), angles.sin()

    def read(self, features: Tensor, rotation: Rotation) -> list[KeysAndValues]:
        """Each layer's keys and values for the target's tapped states [batch, positions, taps * hidden]."""
        context = self.hidden_norm(self.fc(features * self.feature_scale))
        return [layer.self_attn.keys_and_values(context, rotation) for layer in self.layers]  # type: ignore

    def blocks(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, Rotation]:
        """The input tokens of a block for each anchor token [batch, blocks] at its position."""
        ids = F.pad(tokens[..., None], (0, self.shape.block - 1), value=self.shape.mask_token)
        positions = positions[..., None] + torch.arange(self.shape.block, device=tokens.device)
        return ids.flatten(1), self.rotation(positions.flatten(1))

    def masks(self, starts: Tensor, anchors: Tensor, context: int, tiled: bool = False) -> list[Mask]:
        shape, masks = self.shape, {}
        for window in set(shape.windows):
            causal = window is not None if shape.causal is None else shape.causal
            view = View.of(starts, anchors, context, shape.block, window, causal)
            masks[window] = view.tiled() if tiled else view.dense()
        return [masks[window] for window in shape.windows]

    def forward(
        self, tokens: Tensor, rotation: Rotation, context: Sequence[KeysAndValues], masks: Sequence[Mask]
    ) -> Tensor:
        """The rows that guess: [batch, blocks, guesses, hidden]. A bridge's last write and the norm are yet to come."""
        x, block = self.tables.embedding[tokens].float(), self.shape.block
        for index, (layer, keys_and_values, mask) in enumerate(zip(self.layers, context, masks, strict=True)):
            if self.bridge is not None and index:
                anchors, rows = x.unflatten(1, (-1, block)).split([1, block - 1], 2)
                rows = self.bridge.write(index - 1, rows, self.bridge.heard(index - 1, rows, tokens[:, ::block]))
                x = torch.cat([anchors, rows], 2).flatten(1, 2)
            x = layer(x, rotation, keys_and_values, mask)
        return x.unflatten(1, (-1, block))[:, :, -self.shape.guesses :]

    def following(self, rows: Tensor, previous: Tensor) -> Tensor:
        """What `head` turns into logits, given the token before each guess.

        DSpark's logits are H·h + W2·e, which is the single product [H W2]·[h; e].
        """
        if self.bridge is not None:
            rows = self.bridge.write(-1, rows, self.bridge.of_tokens(previous))
        if self.markov_head is None:
            return self.norm(rows)
        return torch.cat([self.norm(rows), self.markov_head.markov_w1(previous)], -1)

    def proposing(self, rows: Tensor, anchors: Tensor) -> Tensor:
        """What `head` turns into the logits that give a DSpine its candidates, before any guess is known."""
        assert self.bridge is not None
        return self.norm(self.bridge.write(-1, rows, self.bridge.heard(-1, rows, anchors)))

    def head(self, tokens: Tensor | slice = slice(None)) -> Tensor:
        rows = self.tables.head[tokens]
        if self.markov_head is None:
            return rows
        return torch.cat([rows, self.markov_head.markov_w2.weight[tokens].to(rows.dtype)], -1)
