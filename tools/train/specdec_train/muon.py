"""Muon for a CPU. PyTorch's multiplies in BF16, which most CPUs emulate at a small fraction of F32's speed."""

import math
from typing import Any

import torch
from torch import Tensor


class Float32Muon(torch.optim.Muon):
    """Has the state of PyTorch's, so a run can change device. It takes Nesterov steps of AdamW's size."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            rate, momentum = group["lr"], group["momentum"]
            for weight in group["params"]:
                average = self.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))
                average.lerp_(weight.grad, 1 - momentum)
                update = _orthogonal(weight.grad.lerp(average, momentum), group)
                weight.mul_(1 - rate * group["weight_decay"])
                weight.sub_(update, alpha=rate * 0.2 * math.sqrt(max(weight.shape)))


def _orthogonal(matrix: Tensor, group: dict[str, Any]) -> Tensor:
    """Brings the singular values near 1, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T, group).T
    a, b, c = group["ns_coefficients"]
    x = matrix / matrix.norm().clamp(min=group["eps"])
    for _ in range(group["ns_steps"]):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x
