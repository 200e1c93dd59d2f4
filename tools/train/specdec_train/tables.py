"""An embedding and a head, which training never changes."""

import torch
from torch import Tensor

EMBEDDING, HEAD = "embed_tokens.weight", "lm_head.weight"


class Tables:
    """A target's, or those of the donor that an adapted drafter came from."""

    def __init__(self, embedding: Tensor, head: Tensor) -> None:
        self.embedding, self.head, self.tied = embedding, head, head is embedding
        self.stored_head = head
        if head.dtype == torch.bfloat16:
            # A softmax ignores what all rows of the head share, and BF16 logits are more exact without it.
            self.head = (head.float() - head.float().mean(0)).to(head.dtype)
            self.stored_head = head.cpu()

    def tensors(self, tie: bool) -> dict[str, Tensor]:
        """By their names in a checkpoint. With `tie`, a head that is the embedding is left out."""
        head = {} if tie and self.tied else {HEAD: self.stored_head}
        return {EMBEDDING: self.embedding} | head


def resized(table: Tensor, tokens: int) -> Tensor:
    """Vocabularies may differ by padding or a few added tokens. Those get the mean row, which favours nothing."""
    return torch.cat([table[:tokens], table.mean(0).expand(max(0, tokens - len(table)), -1)])
