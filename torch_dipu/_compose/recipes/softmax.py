"""Softmax, its logarithm, and their gradients."""

import math

import torch
from torch import Tensor

from torch_dipu._compose.book import recipe, require
from torch_dipu._compose.recipes.formulas import choose, wide

aten = torch.ops.aten


def _below_greatest(x: Tensor, dim: int) -> Tensor:
    """A new tensor, with 32 bits or more."""
    greatest = wide(x.amax(dim, keepdim=True))
    return x - greatest if x.dtype == greatest.dtype else wide(x).sub_(greatest)


@recipe(aten._softmax, widens=False, fills=True)
def _softmax(x: Tensor, dim: int, _half_to_float: bool, *, out: Tensor) -> None:
    powers = _below_greatest(x, dim).exp_()
    torch.div(powers, powers.sum(dim, keepdim=True), out=out)


@recipe(aten._log_softmax, widens=False, fills=True)
def _log_softmax(x: Tensor, dim: int, _half_to_float: bool, *, out: Tensor) -> None:
    shifted = _below_greatest(x, dim)
    torch.sub(shifted, shifted.exp().sum(dim, keepdim=True).log_(), out=out)


@recipe(aten._softmax_backward_data, fills=True)
def _softmax_backward(
    gradient: Tensor, y: Tensor, dim: int, _dtype: torch.dtype, *, out: Tensor
) -> None:
    require(gradient.shape == y.shape and gradient.dtype == y.dtype)
    torch.mul(gradient - (gradient * y).sum(dim, keepdim=True), y, out=out)


@recipe(aten._log_softmax_backward_data, fills=True)
def _log_softmax_backward(
    gradient: Tensor, y: Tensor, dim: int, _dtype: torch.dtype, *, out: Tensor
) -> None:
    require(gradient.shape == y.shape and gradient.dtype == y.dtype)
    total, shares = gradient.sum(dim, keepdim=True), y.exp()
    # For a share near 1 the terms cancel, and there is no fused multiply-add to keep the rest.
    whole = (shares > 0.5).to(y.dtype)
    rest = shares.sub_(whole).mul_(total)
    torch.sub(torch.sub(gradient, whole.mul_(total), out=whole), rest, out=out)


@recipe(aten._masked_softmax, is_modelled=False)
def _masked_softmax(x: Tensor, mask: Tensor, dim: int | None, mask_kind: int | None) -> Tensor:
    of_positions, of_padding, of_all = range(3)
    require(mask.dtype == torch.bool and mask_kind in (of_positions, of_padding, of_all))
    if x.dim() != 4 or mask.dim() != 2 or mask_kind == of_all:
        require(mask.shape == x.shape)
    elif mask_kind == of_padding:
        require(mask.shape == (x.shape[0], x.shape[3]))
        mask = mask[:, None, None]
    else:
        require(mask.shape == x.shape[2:])
    return choose(mask, -math.inf, x).softmax(-1 if dim is None else dim)


@recipe(aten._masked_softmax_backward, is_modelled=False)
def _masked_softmax_backward(gradient: Tensor, y: Tensor, mask: Tensor, dim: int | None) -> Tensor:
    require(mask.dtype == torch.bool and mask.shape == gradient.shape)
    kept = [choose(mask, 0, each) for each in (gradient, y)]
    return aten._softmax_backward_data(*kept, -1 if dim is None else dim, y.dtype)
