"""The feed-forward block with a SwiGLU. `op` would choose one of NVIDIA's kernels."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from torch_dipu._fused import swiglu as fused
from torch_dipu._fused.attention_tiles import has_kernel

_HAS_KERNEL = has_kernel("dipu::swiglu")


def _gated(both: Tensor) -> Tensor:
    """Without a vendor's kernel the plain ops are faster, and serve `vmap` and tracing too."""
    if _HAS_KERNEL and not both.is_cpu:
        return fused.swiglu(both)
    gate, up = both.chunk(2, -1)
    return F.silu(gate) * up


def swiglu(
    x: Tensor,
    w1: Tensor,
    b1: Tensor | None,
    w2: Tensor,
    b2: Tensor | None,
    w3: Tensor,
    b3: Tensor | None,
    *,
    op: Any = None,
) -> Tensor:
    return F.linear(F.silu(F.linear(x, w1, b1)) * F.linear(x, w2, b2), w3, b3)


def swiglu_packed(
    x: Tensor, w1w2: Tensor, b1b2: Tensor | None, w3: Tensor, b3: Tensor | None, *, op: Any = None
) -> Tensor:
    """`w1w2` is [2, hidden, in], and `b1b2` is [2, hidden]."""
    both = F.linear(x, w1w2.flatten(0, 1), None if b1b2 is None else b1b2.flatten())
    return F.linear(_gated(both), w3, b3)


class SwiGLU(torch.nn.Module):
    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        out_features: int | None = None,
        bias: bool = True,
        *,
        _pack_weights: bool = True,
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.hidden_features = hidden_features or in_features
        self.out_features = out_features or in_features
        self.op = None
        self.w12: torch.nn.Linear | None = None
        if _pack_weights:
            self.w12 = torch.nn.Linear(in_features, 2 * self.hidden_features, bias)
        else:
            self.w1 = torch.nn.Linear(in_features, self.hidden_features, bias)
            self.w2 = torch.nn.Linear(in_features, self.hidden_features, bias)
        self.w3 = torch.nn.Linear(self.hidden_features, self.out_features, bias)

    def forward(self, x: Tensor) -> Tensor:
        if self.w12 is None:
            return self.w3(F.silu(self.w1(x)) * self.w2(x))
        return self.w3(_gated(self.w12(x)))
