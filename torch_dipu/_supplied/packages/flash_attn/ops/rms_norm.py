"""RMS norm, with dropout and a residual."""

import functools

import torch
from torch import Tensor

from flash_attn.ops import _dropout_add
from torch_dipu._supplied.norms import WeightedNorm, normalize

dropout_add_rms_norm = functools.partial(_dropout_add.dropout_add_norm, True)
dropout_add_rms_norm_parallel_residual = functools.partial(
    _dropout_add.dropout_add_norm_parallel_residual, True
)


def rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    return normalize(x, weight, None, epsilon, is_rms=True).to(x.dtype)


class RMSNorm(WeightedNorm):
    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-5,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(hidden_size, eps, False, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.weight, self.eps)


class DropoutAddRMSNorm(_dropout_add.DropoutAddNorm):
    _is_rms = True
