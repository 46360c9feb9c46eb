"""Layer and RMS norms. A result has autocast's dtype, or else the weight's.

`memory_efficient` has no effect: PyTorch's ops choose what their gradients keep.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def _normalized(
    norm: Callable[..., Tensor],
    input: Tensor,
    shape: Sequence[int],
    parameters: Sequence[Tensor | None],
    eps: float,
) -> Tensor:
    dtype = input.dtype if parameters[0] is None else parameters[0].dtype
    common = torch.promote_types(input.dtype, dtype)
    parameters = [None if each is None else each.to(common) for each in parameters]
    device = input.device.type
    if device == "cpu" or device == "meta" or not torch.is_autocast_enabled(device):
        return norm(input.to(common), shape, *parameters, eps).to(dtype)
    with torch.autocast(device, enabled=False):
        result = norm(input.to(common), shape, *parameters, eps)
    return result if common == torch.float64 else result.to(torch.get_autocast_dtype(device))


def fused_layer_norm_affine(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    normalized_shape: Sequence[int],
    eps: float = 1e-6,
    memory_efficient: bool = False,
) -> Tensor:
    return _normalized(functional.layer_norm, input, normalized_shape, [weight, bias], eps)


def fused_layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    eps: float = 1e-6,
    memory_efficient: bool = False,
) -> Tensor:
    return fused_layer_norm_affine(input, None, None, normalized_shape, eps)


def fused_rms_norm_affine(
    input: Tensor,
    weight: Tensor | None,
    normalized_shape: Sequence[int],
    eps: float = 1e-6,
    memory_efficient: bool = False,
) -> Tensor:
    return _normalized(functional.rms_norm, input, normalized_shape, [weight], eps)


def fused_rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    eps: float = 1e-6,
    memory_efficient: bool = False,
) -> Tensor:
    return fused_rms_norm_affine(input, None, normalized_shape, eps)


def manual_rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None, eps: float
) -> Tensor:
    return fused_rms_norm_affine(input, weight, normalized_shape, eps)


mixed_dtype_fused_layer_norm_affine = fused_layer_norm_affine
mixed_dtype_fused_rms_norm_affine = fused_rms_norm_affine


# Programs call `apply`, and read the parameters of `forward`.
class FusedLayerNormAffineFunction:
    apply = forward = staticmethod(fused_layer_norm_affine)


class FusedLayerNormFunction:
    apply = forward = staticmethod(fused_layer_norm)


class FusedRMSNormAffineFunction:
    apply = forward = staticmethod(fused_rms_norm_affine)


class FusedRMSNormFunction:
    apply = forward = staticmethod(fused_rms_norm)


FusedLayerNormAffineMixedDtypesFunction = FusedLayerNormAffineFunction
FusedRMSNormAffineMixedDtypesFunction = FusedRMSNormAffineFunction


class _Norm(nn.Module):
    """Not one of PyTorch's norms, which programs tell apart from apex's by `isinstance`."""

    weight: Tensor | None
    _initial_values: tuple[tuple[str, float], ...]

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        memory_efficient: bool = False,
    ) -> None:
        super().__init__()
        self.normalized_shape = torch.empty(normalized_shape, device="meta").shape
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self.memory_efficient = memory_efficient
        for name, _ in self._initial_values:
            made = nn.Parameter(torch.empty(self.normalized_shape)) if elementwise_affine else None
            self.register_parameter(name, made)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for name, value in self._initial_values if self.elementwise_affine else ():
            nn.init.constant_(getattr(self, name), value)

    def extra_repr(self) -> str:
        shape = tuple(self.normalized_shape)
        return f"{shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"


class FusedLayerNorm(_Norm):
    bias: Tensor | None
    _initial_values = (("weight", 1), ("bias", 0))

    def forward(self, input: Tensor) -> Tensor:
        shape = self.normalized_shape
        return fused_layer_norm_affine(input, self.weight, self.bias, shape, self.eps)


class FusedRMSNorm(_Norm):
    _initial_values = (("weight", 1),)

    def forward(self, input: Tensor) -> Tensor:
        return fused_rms_norm_affine(input, self.weight, self.normalized_shape, self.eps)


class MixedFusedLayerNorm(FusedLayerNorm):
    """The input's dtype may differ from the weight's, which dipu allows for every norm."""


class MixedFusedRMSNorm(FusedRMSNorm):
    """The input's dtype may differ from the weight's, which dipu allows for every norm."""
