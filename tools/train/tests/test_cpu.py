"""Training on a CPU."""

from typing import Any

import pytest
import torch

from specdec_train.muon import Float32Muon


class OnlyFloat32(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        assert getattr(result, "dtype", None) != torch.bfloat16
        return result


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_muon_in_f32_follows_pytorchs_and_has_its_state(shape: tuple[int, int]) -> None:
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = start.clone(), start.clone()
    options = {"lr": 0.1, "weight_decay": 0.05, "adjust_lr_fn": "match_rms_adamw"}
    mine, reference = Float32Muon([ours], **options), torch.optim.Muon([theirs], **options)
    for _ in range(4):
        ours.grad = theirs.grad = torch.randn(shape)
        with OnlyFloat32():
            mine.step()
        reference.step()
    assert (ours - theirs).norm() < 0.03 * (start - theirs).norm()
    torch.testing.assert_close(mine.state_dict()["state"], reference.state_dict()["state"])
    assert mine.state_dict()["param_groups"] == reference.state_dict()["param_groups"]
