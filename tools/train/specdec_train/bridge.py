"""DSpine's bridge (arXiv 2609.36173), which tells each row after every layer what the row before is about to guess."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .heads import principal_components

_PREFIX = "selected_prefix_bridge."
_VERSIONS = ("independent_write_version", "terminal_disabled_version")
_UNUSED = ("draft_block_causal_version", "last_write_refine_version", _PREFIX + "out.weight")


@dataclass(frozen=True)
class BridgeShape:
    code_size: int
    rank: int
    candidates: int = 16  # A guess is among this many of a row's best tokens before the last write is redone.


class Bridge(nn.Module):
    """A row's code c is read·x at unit size, and a token's is in the codebook. With b the code before,

    m = sigmoid(gate·c + predecessor_gate·b) ⊙ prev·b
    x ← x + rms(x)·write·m
    """

    def __init__(self, shape: BridgeShape, layers: int, hidden: int, vocabulary: int) -> None:
        super().__init__()
        size, rank = shape.code_size, shape.rank
        self.codebook = nn.Parameter(torch.randn(vocabulary, size) / size**0.5)
        self.gate = nn.Linear(size, rank)
        self.predecessor_gate, self.prev = nn.Linear(size, rank, bias=False), nn.Linear(size, rank, bias=False)
        self.reads = nn.ParameterList(torch.randn(size, hidden) / hidden**0.5 for _ in range(layers))
        self.writes = nn.ParameterList(torch.zeros(hidden, rank) for _ in range(layers))  # So it changes no guess yet.

    @torch.no_grad()
    def start_from(self, embedding: Tensor) -> None:
        components = principal_components(embedding, self.codebook.shape[1])
        self.codebook[:, : components.shape[1]] = components / self.codebook.shape[1] ** 0.5

    def of_tokens(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.codebook) * self.codebook.shape[1] ** 0.5

    def of_rows(self, layer: int, x: Tensor) -> Tensor:
        codes = F.linear(F.rms_norm(x, x.shape[-1:]), self.reads[layer]).float()
        return F.rms_norm(codes, codes.shape[-1:])

    def heard(self, layer: int, rows: Tensor, anchors: Tensor) -> Tensor:
        """The code before each guessing row [..., guesses, hidden], when only the anchors' tokens are known."""
        return torch.cat([self.of_tokens(anchors)[..., None, :], self.of_rows(layer, rows)[..., :-1, :]], -2)

    def write(self, layer: int, x: Tensor, before: Tensor) -> Tensor:
        message = (self.gate(self.of_rows(layer, x)) + self.predecessor_gate(before)).sigmoid() * self.prev(before)
        return x + x.square().mean(-1, True).sqrt() * F.linear(message, self.writes[layer])


def as_stored(tensors: dict[str, Tensor], layers: int) -> None:
    """Gives a drafter's bridge the tensors of DSpine's checkpoints, which stack the layers' matrices."""
    reads, writes = (torch.stack([tensors.pop(f"bridge.{n}.{i}") for i in range(layers)]) for n in ("reads", "writes"))
    own = {key.removeprefix("bridge."): tensors.pop(key) for key in list(tensors) if key.startswith("bridge.")}
    own |= {"early_read_weights": reads[:-1], "read_weight": reads[-1], "feature_write_weights": writes}
    own |= {"out.weight": torch.zeros(own["prev.weight"].T.shape)} | {name: torch.tensor(1) for name in _VERSIONS}
    tensors |= {_PREFIX + name: tensor for name, tensor in own.items()}


def from_stored(tensors: dict[str, Tensor]) -> None:
    for name in _UNUSED:
        tensors.pop(name, None)
    own = {key.removeprefix(_PREFIX): tensors.pop(key) for key in list(tensors) if key.startswith(_PREFIX)}
    if missing := {*_VERSIONS, "early_read_weights", "read_weight", "feature_write_weights"} - own.keys():
        raise ValueError(f"it lacks {_PREFIX}{min(missing)}")
    if any(own.pop(name) != 1 for name in _VERSIONS):
        raise ValueError("its bridge has a version other than 1")
    own |= {f"reads.{i}": each for i, each in enumerate([*own.pop("early_read_weights"), own.pop("read_weight")])}
    own |= {f"writes.{i}": each for i, each in enumerate(own.pop("feature_write_weights"))}
    tensors |= {"bridge." + name: tensor.clone() for name, tensor in own.items()}
