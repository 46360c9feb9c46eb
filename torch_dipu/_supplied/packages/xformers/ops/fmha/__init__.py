"""Memory-efficient attention.

Tensors are [batch, tokens, heads, width]. They may lack the heads, or have groups before those.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_dipu._fused.attention_call import Layout
from torch_dipu._fused.attention_tiles import Scoring
from torch_dipu._fused.definition import described
from torch_dipu._supplied import attention
from xformers.ops.fmha import attn_bias, cutlass, flash
from xformers.ops.fmha import attn_bias as masks
from xformers.ops.fmha.attn_bias import AttentionBias, BlockDiagonalMask, LowerTriangularMask
from xformers.ops.fmha.common import (
    AttentionBwOpBase,
    AttentionFwOpBase,
    AttentionOp,
    AttentionOpBase,
)

__all__ = [
    "AttentionBias",
    "AttentionBwOpBase",
    "AttentionFwOpBase",
    "AttentionOp",
    "AttentionOpBase",
    "BlockDiagonalMask",
    "LowerTriangularMask",
    "MemoryEfficientAttentionCutlassFwdFlashBwOp",
    "MemoryEfficientAttentionCutlassOp",
    "MemoryEfficientAttentionFlashAttentionOp",
    "attn_bias",
    "memory_efficient_attention",
    "memory_efficient_attention_backward",
    "memory_efficient_attention_forward",
    "memory_efficient_attention_forward_requires_grad",
    "memory_efficient_attention_partial",
    "merge_attentions",
]

MemoryEfficientAttentionCutlassOp = (cutlass.FwOp, cutlass.BwOp)
MemoryEfficientAttentionCutlassFwdFlashBwOp = (cutlass.FwOp, flash.BwOp)
MemoryEfficientAttentionFlashAttentionOp = (flash.FwOp, flash.BwOp)

_Bias = Tensor | AttentionBias | None


class _Call(NamedTuple):
    inputs: tuple[Tensor, Tensor, Tensor]
    scoring: Scoring
    layout: Layout
    bias: Tensor | None


def _with_heads(x: Tensor) -> Tensor:
    return x.unsqueeze(2) if x.dim() == 3 else x.flatten(2, -2)


def _inputs(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if not query.dim() == key.dim() == value.dim() or query.dim() not in (3, 4, 5):
        raise ValueError(
            "The query, key and value must all have 3, 4 or 5 dimensions, but are "
            f"{described(query)}, {described(key)} and {described(value)}."
        )
    # The heads of a group share a key by `expand`. Only a gradient needs them written out.
    has_gradient = torch.is_grad_enabled() and (key.requires_grad or value.requires_grad)
    if query.dim() == 5 and key.stride(3) == value.stride(3) == 0 and not has_gradient:
        key, value = key[:, :, :, :1], value[:, :, :, :1]
    return _with_heads(query), _with_heads(key), _with_heads(value)


def _tensor_bias(bias: Tensor, query: Tensor) -> Tensor:
    if not bias.is_floating_point() or bias.device != query.device:
        raise ValueError(
            f"attn_bias is added to the scores, so it must be floating and on {query.device}, but "
            f"is {described(bias)} on {bias.device}. Use -inf to hide a key."
        )
    if query.dim() == 3 and bias.dim() == 3:
        return bias.unsqueeze(1)
    if query.dim() == 5 and bias.dim() == 5:
        return bias.expand(-1, *query.shape[2:4], -1, -1).flatten(1, 2)
    return bias[None, None] if bias.dim() == 2 else bias


def _call(query: Tensor, key: Tensor, value: Tensor, mask: _Bias, p: float, scale: Any) -> _Call:
    q, k, v = _inputs(query, key, value)
    reach, layout, bias = masks._Reach(), attention.DENSE, None
    if isinstance(mask, Tensor):
        bias = _tensor_bias(mask, query)
    elif isinstance(mask, masks._Mask):
        reach, layout = mask._reach(), mask._layout()
        if isinstance(mask, masks.LowerTriangularMaskWithTensorBias):
            bias = _tensor_bias(mask._bias, query)
    elif isinstance(mask, AttentionBias):
        bias = mask.materialize((q.size(0), q.size(2), q.size(1), k.size(1)), q.dtype, q.device)
    elif mask is not None:
        raise TypeError(f"attn_bias must be a tensor or an AttentionBias, not {type(mask)}.")
    if isinstance(mask, masks._Blocks):
        if q.size(0) != 1 or k.size(0) != 1:
            raise ValueError(
                f"{type(mask).__name__} needs the sequences packed into a batch of 1, but the "
                f"query is {described(query)} and the key {described(key)}."
            )
        mask._check_size(q.size(1), k.size(1))
    if isinstance(mask, masks.PagedBlockDiagonalPaddedKeysMask):
        k, v = (each[0].unflatten(0, (-1, mask.page_size)) for each in (k, v))
    scale = attention.default_scale(scale, q)
    scoring = Scoring(scale, reach.left, reach.right, 0.0, float(p), reach.aligns_ends)
    return _Call((q, k, v), scoring, layout, bias)


def _attend(
    call: _Call, query: Tensor, dtype: torch.dtype | None, wants_logsumexp: bool
) -> tuple[Tensor, Any]:
    output, totals = attention.attend(
        *call.inputs, call.scoring, call.layout, bias=call.bias, wants_logsumexp=wants_logsumexp
    )
    if wants_logsumexp and query.dim() == 5:
        totals = totals.unflatten(1, query.shape[2:4])
    return output.view(*query.shape[:-1], output.size(-1)).to(dtype or output.dtype), totals


def _refuse_dropout(p: float) -> None:
    if p:
        raise NotImplementedError(
            "A backward by itself cannot know what was dropped. Use memory_efficient_attention."
        )


def memory_efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: _Bias = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    return _attend(_call(query, key, value, attn_bias, p, scale), query, output_dtype, False)[0]


memory_efficient_attention_forward = torch.no_grad()(memory_efficient_attention)


@torch.no_grad()
def memory_efficient_attention_forward_requires_grad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: _Bias = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
    output_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Gives the output, and the logsumexp [batch, heads, tokens] that the backward takes."""
    _refuse_dropout(p)
    return _attend(_call(query, key, value, attn_bias, p, scale), query, output_dtype, True)


def memory_efficient_attention_backward(
    grad: Tensor,
    output: Tensor,
    lse: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: _Bias = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
) -> tuple[Tensor, ...]:
    _refuse_dropout(p)
    given = query, key.contiguous(), value.contiguous()
    with torch.no_grad():
        call = _call(*given, attn_bias, p, scale)
        result = attention.Attended(_with_heads(output), lse.flatten(1, -2))
        gradients = attention.attend_backward(
            _with_heads(grad), result, call.inputs, call.scoring, call.layout, bias=call.bias
        )
    return tuple(part.view(each.shape) for part, each in zip(gradients, given, strict=True))


def memory_efficient_attention_partial(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: _Bias = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
    output_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Attention over some of the keys, for `merge_attentions`. It has no gradient."""
    output, totals = memory_efficient_attention_forward_requires_grad(
        query, key, value, attn_bias, p, scale, output_dtype=output_dtype
    )
    return output, attention.signed_for_merging(totals)


def merge_attentions(
    attn_split: Tensor | Sequence[Tensor],
    lse_split: Tensor | Sequence[Tensor],
    write_lse: bool = True,
    output_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor | None]:
    outputs, totals = (
        each if isinstance(each, Tensor) else torch.stack(list(each))
        for each in (attn_split, lse_split)
    )
    output, total = attention.merge(outputs, totals.movedim(-1, 2))
    return output.to(output_dtype or outputs.dtype), total.movedim(1, -1) if write_lse else None
