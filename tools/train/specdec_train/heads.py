"""DSpark's two heads (arXiv 2607.05147). Their parameters carry the names of DeepSpec's checkpoints."""

import torch
from torch import Tensor, nn


def principal_components(embedding: Tensor, most: int) -> Tensor:
    """A short row of unit size for each token. Starting from these, a rare token borrows from those like it."""
    rows = nn.functional.normalize(embedding.float() - embedding.float().mean(0))
    axes = torch.linalg.eigh(rows.T @ rows).eigenvectors[:, -most:]
    return nn.functional.rms_norm(rows @ axes, axes.shape[1:])


class Markov(nn.Module):
    """Adds W2·W1[previous token] to a row's logits. W2 starts at zero, so a new head changes no guess."""

    def __init__(self, vocabulary: int, rank: int) -> None:
        super().__init__()
        self.markov_w1, self.markov_w2 = nn.Embedding(vocabulary, rank), nn.Embedding(vocabulary, rank)
        nn.init.zeros_(self.markov_w2.weight)

    @torch.no_grad()
    def start_from(self, embedding: Tensor) -> None:
        components = principal_components(embedding, self.markov_w1.embedding_dim)
        self.markov_w1.weight[:, : components.shape[1]] = components


class Confidence(nn.Module):
    """The logit of the chance that a row's best guess is right, from the row and perhaps its W1[previous token]."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.proj = nn.Linear(inputs, 1)
        nn.init.zeros_(self.proj.weight)

    def forward(self, rows: Tensor) -> Tensor:
        return self.proj(rows[..., : self.proj.in_features])[..., 0]
