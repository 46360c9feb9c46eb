"""What all the fused norms do: drop out, add the residual in float32, and normalize."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from torch_dipu._fused.definition import described, wide_dtype, widened
from torch_dipu._fused.rms_norm import add_rms_norm


class Normalized(NamedTuple):
    outputs: list[Tensor]  # One for each weight.
    total: Tensor
    masks: list[Tensor]  # One for each branch, if there is dropout.


def normalize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, is_rms: bool
) -> Tensor:
    """In `x`'s dtype, or a wider one."""
    if any(each is not None and each.dtype != x.dtype for each in (weight, bias)) or (
        is_rms and bias is not None
    ):
        x = widened(x)
        weight, bias = (None if each is None else each.to(x.dtype) for each in (weight, bias))
    if not is_rms:
        return F.layer_norm(x, x.shape[-1:], weight, bias, eps)
    normalized = F.rms_norm(x, x.shape[-1:], weight, eps)
    return normalized if bias is None else normalized + bias


def add_and_normalize(
    branches: Sequence[Tensor],
    residual: Tensor | None,
    affines: Sequence[tuple[Tensor | None, Tensor | None]],
    eps: float,
    is_rms: bool,
    dropout: float,
    residual_in_fp32: bool,
    scales: Sequence[Tensor] = (),
    dtype: torch.dtype | None = None,
) -> Normalized:
    """`scales` multiply the first branch. The sum has the residual's dtype, if there is one."""
    x = branches[0]
    for other in (*branches[1:], residual):
        if other is not None and other.shape != x.shape:
            raise RuntimeError(f"A norm cannot add {described(other)} to {described(x)}.")
    if not 0 <= dropout < 1:
        raise RuntimeError(f"The dropout must be in [0, 1), but is {dropout}.")
    dtype = dtype or x.dtype
    total_dtype = wide_dtype(x) if residual_in_fp32 else x.dtype
    is_plain = len(branches) == 1 and not dropout and not scales
    if residual is not None:
        total_dtype = residual.dtype
        weight, bias = affines[0]
        is_fused = is_plain and is_rms and len(affines) == 1 and bias is None
        if is_fused and weight is not None and x.dtype == residual.dtype == dtype:
            output, total, _ = add_rms_norm(x, residual, weight, eps)
            return Normalized([output], total, [])

    total, masks = x, []
    if not is_plain or residual is not None or dtype != x.dtype:
        terms = [widened(each) for each in branches]
        for scale in scales:
            terms[0] = terms[0] * scale
        if dropout:
            masks = [torch.rand_like(each) >= dropout for each in terms]
            terms = [each * mask / (1 - dropout) for each, mask in zip(terms, masks, strict=True)]
        total = terms[0]
        for term in terms[1:] if residual is None else [*terms[1:], residual]:
            total = total + term
    outputs = [normalize(total, weight, bias, eps, is_rms).to(dtype) for weight, bias in affines]
    return Normalized(outputs, total.to(total_dtype), masks)


class WeightedNorm(torch.nn.Module):
    """The parameters of a norm. They start as ones and zeros."""

    def __init__(
        self,
        hidden_size: int,
        eps: float,
        has_bias: bool,
        device: torch.device | str | None,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        self.eps = eps
        self.weight = torch.nn.Parameter(torch.ones(hidden_size, device=device, dtype=dtype))
        self.bias: torch.nn.Parameter | None
        bias = torch.nn.Parameter(torch.zeros_like(self.weight)) if has_bias else None
        self.register_parameter("bias", bias)

    def reset_parameters(self) -> None:
        torch.nn.init.ones_(self.weight)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)
