"""Which of NVIDIA's attention ops fit some inputs. Jagged tensors and causal biases ask."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_dipu._patches.late import LateReplacement
from torch_dipu._patches.replacement import Replacement
from torch_dipu._runtime.identity import DEVICE_TYPE

_HALVES = (torch.float16, torch.bfloat16)


def _fits_either(params: Any, dtypes: tuple[torch.dtype, ...]) -> bool:
    inputs = query, key, value = params.query, params.key, params.value
    if not all(
        each.device.type == DEVICE_TYPE
        and each.dim() == 4
        and each.dtype == query.dtype
        and each.layout == query.layout
        and each.is_nested == (each.layout == torch.jagged)
        and each.size(0) == query.size(0)
        for each in inputs
    ):
        return False
    heads, shared_heads = query.size(1), key.size(1)
    return (
        query.dtype in dtypes
        and query.size(3) == key.size(3)
        and shared_heads == value.size(1)
        and (heads == shared_heads or (params.enable_gqa and heads % shared_heads == 0))
    )


def _can_use_flash_attention(params: Any, debug: bool = False) -> bool:
    query, key = params.query, params.key
    return (
        torch.backends.cuda.flash_sdp_enabled()
        and _fits_either(params, _HALVES)
        and params.attn_mask is None
        and query.size(3) == params.value.size(3)
        # This kernel's causal mask starts from the last token, and `is_causal`'s from the first.
        and (not params.is_causal or query.size(2) == key.size(2))
    )


def _can_use_efficient_attention(params: Any, debug: bool = False) -> bool:
    return (
        torch.backends.cuda.mem_efficient_sdp_enabled()
        and _fits_either(params, (torch.float32, *_HALVES))
        and (params.attn_mask is None or not params.query.is_nested)
    )


def _count_flops(formula: Callable[..., int], inputs: int, *args: Any, **kwargs: Any) -> int:
    """Some releases' formulas refuse keys and values that several heads share."""
    shapes = [(*args[0].shape[:2], *each.shape[2:]) for each in args[:inputs]]
    return formula(*shapes, **kwargs)


def _with_fused_attention(formulas: dict[Any, Any]) -> dict[Any, Any]:
    for ending, inputs in [("", 3), ("_backward", 4)]:
        ours = getattr(torch.ops.aten, f"_scaled_dot_product_fused_attention_overrideable{ending}")
        nvidias = getattr(torch.ops.aten, f"_scaled_dot_product_efficient_attention{ending}")
        formulas.setdefault(ours, functools.partial(_count_flops, formulas[nvidias], inputs))
    return formulas


_REASON = "The CPU wheel's always says no, and the CUDA wheel's asks NVIDIA's runtime."

REPLACEMENTS = [
    Replacement("torch._C._is_flash_attention_available", lambda: True, _REASON),
    Replacement("torch._C._can_use_flash_attention", _can_use_flash_attention, _REASON),
    Replacement("torch._C._can_use_mem_efficient_attention", _can_use_efficient_attention, _REASON),
]

LATE_REPLACEMENTS = [
    LateReplacement(
        "torch.utils.flop_counter",
        "flop_registry",
        _with_fused_attention,
        "Attention would count as no work.",
    )
]
