"""Layer norm and RMS norm, with dropout and a residual."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from torch_dipu._fused.definition import widened
from torch_dipu._supplied.norms import WeightedNorm, add_and_normalize
from torch_dipu._supplied.rotation import overwrite


def layer_norm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    x1: Tensor | None = None,
    weight1: Tensor | None = None,
    bias1: Tensor | None = None,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    rowscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    zero_centered_weight: bool = False,
    is_rms_norm: bool = False,
    return_dropout_mask: bool = False,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    residual_out: Tensor | None = None,
) -> Any:
    """Gives the output. After it come, as asked for: `weight1`'s, the sum, and two masks."""
    affines = [(weight, bias)] if weight1 is None else [(weight, bias), (weight1, bias1)]
    if zero_centered_weight:
        affines = [(widened(each) + 1, shift) for each, shift in affines]
    outputs, total, masks = add_and_normalize(
        *([x] if x1 is None else [x, x1], residual, affines, eps, is_rms_norm),
        dropout=dropout_p,
        residual_in_fp32=residual_in_fp32,
        scales=[] if rowscale is None else [rowscale.reshape(*x.shape[:-1], 1)],
        dtype=out_dtype if out is None else out.dtype,
    )
    if out is not None:
        outputs[0] = overwrite(out, outputs[0])
    if residual_out is not None:
        total = overwrite(residual_out, total)
    results: list[Tensor | None] = [*outputs, total] if prenorm else [*outputs]
    if return_dropout_mask:
        results += [*masks, None, None][:2]
    return results[0] if len(results) == 1 else tuple(results)


def rms_norm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    x1: Tensor | None = None,
    weight1: Tensor | None = None,
    bias1: Tensor | None = None,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    rowscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    zero_centered_weight: bool = False,
    return_dropout_mask: bool = False,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    residual_out: Tensor | None = None,
) -> Any:
    return layer_norm_fn(
        *(x, weight, bias, residual, x1, weight1, bias1, eps, dropout_p, rowscale, prenorm),
        residual_in_fp32=residual_in_fp32,
        zero_centered_weight=zero_centered_weight,
        is_rms_norm=True,
        return_dropout_mask=return_dropout_mask,
        out_dtype=out_dtype,
        out=out,
        residual_out=residual_out,
    )


def layer_norm_linear_fn(
    x: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor | None,
    linear_weight: Tensor,
    linear_bias: Tensor | None,
    residual: Tensor | None = None,
    eps: float = 1e-6,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    is_rms_norm: bool = False,
) -> Any:
    (normalized,), total, _ = add_and_normalize(
        [x], residual, [(norm_weight, norm_bias)], eps, is_rms_norm, 0.0, residual_in_fp32
    )
    bias = None if linear_bias is None else linear_bias.to(x.dtype)
    output = F.linear(normalized, linear_weight.to(x.dtype), bias)
    return (output, total) if prenorm else output


class RMSNorm(WeightedNorm):
    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-5,
        dropout_p: float = 0.0,
        zero_centered_weight: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(hidden_size, eps, False, device, dtype)
        self.drop = torch.nn.Dropout(dropout_p) if dropout_p else None
        self.zero_centered_weight = zero_centered_weight
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.constant_(self.weight, 0 if self.zero_centered_weight else 1)

    def forward(
        self,
        x: Tensor,
        residual: Tensor | None = None,
        prenorm: bool = False,
        residual_in_fp32: bool = False,
    ) -> Any:
        return rms_norm_fn(
            *(x, self.weight, self.bias, residual),
            eps=self.eps,
            dropout_p=self.drop.p if self.drop is not None and self.training else 0.0,
            prenorm=prenorm,
            residual_in_fp32=residual_in_fp32,
            zero_centered_weight=self.zero_centered_weight,
        )
