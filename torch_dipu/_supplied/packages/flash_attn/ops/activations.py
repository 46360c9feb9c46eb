"""Fused activations."""

from torch import Tensor
from torch.nn import functional as F

from torch_dipu._fused.definition import widened


def swiglu(x: Tensor, y: Tensor) -> Tensor:
    return (F.silu(widened(x)) * y).to(x.dtype)
