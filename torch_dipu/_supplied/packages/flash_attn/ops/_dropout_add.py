"""The older fused norms, which differ only in `is_rms`, their first argument here."""

from typing import Any

import torch
from torch import Tensor

from torch_dipu._supplied.norms import Normalized, WeightedNorm, add_and_normalize


def _masks(result: Normalized, count: int) -> list[Tensor]:
    """They are of bytes, and all ones where nothing is dropped."""
    ones = [
        torch.ones_like(result.total, dtype=torch.uint8) for _ in range(len(result.masks), count)
    ]
    return [*(each.to(torch.uint8) for each in result.masks), *ones]


def dropout_add_norm(
    is_rms: bool,
    /,
    x0: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    dropout_p: float,
    epsilon: float,
    rowscale: Tensor | None = None,
    layerscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    return_dropout_mask: bool = False,
) -> Any:
    scales = [] if rowscale is None else [rowscale.reshape(*x0.shape[:-1], 1)]
    scales += [] if layerscale is None else [layerscale]
    result = add_and_normalize(
        [x0], residual, [(weight, bias)], epsilon, is_rms, dropout_p, residual_in_fp32, scales
    )
    results = [*result.outputs, result.total] if prenorm else result.outputs
    if return_dropout_mask:
        results += _masks(result, 1)
    return results[0] if len(results) == 1 else tuple(results)


def dropout_add_norm_parallel_residual(
    is_rms: bool,
    /,
    x0: Tensor,
    x1: Tensor | None,
    residual: Tensor | None,
    weight0: Tensor,
    bias0: Tensor | None,
    weight1: Tensor | None,
    bias1: Tensor | None,
    dropout_p: float,
    epsilon: float,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    return_dropout_mask: bool = False,
) -> tuple[Tensor | None, ...]:
    affines = [(weight0, bias0)] if weight1 is None else [(weight0, bias0), (weight1, bias1)]
    result = add_and_normalize(
        [x0] if x1 is None else [x0, x1],
        residual,
        affines,
        epsilon,
        is_rms,
        dropout_p,
        residual_in_fp32,
    )
    total = [result.total] if prenorm else []
    return *[*result.outputs, None][:2], *total, *(_masks(result, 2) if return_dropout_mask else [])


class DropoutAddNorm(WeightedNorm):
    _is_rms: bool

    def __init__(
        self,
        hidden_size: int,
        prenorm: bool = False,
        p: float = 0.0,
        eps: float = 1e-5,
        residual_in_fp32: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(hidden_size, eps, not self._is_rms, device, dtype)
        self.prenorm, self.p, self.residual_in_fp32 = prenorm, p, residual_in_fp32

    def forward(self, x0: Tensor, residual: Tensor | None = None) -> Any:
        dropout = self.p if self.training else 0.0
        return dropout_add_norm(
            *(self._is_rms, x0, residual, self.weight, self.bias, dropout, self.eps),
            prenorm=self.prenorm,
            residual_in_fp32=self.residual_in_fp32,
        )
