"""Attention over packed sequences and over paged caches, with the lengths as lists.

Windows align the last query with the last key, and -1 is no limit. A query that sees no key gives
zeros, and an infinite logsumexp.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from torch_dipu._fused import definition
from torch_dipu._fused.attention_checks import check_inputs
from torch_dipu._fused.definition import differentiate, empty_like, wide_dtype
from torch_dipu._runtime.identity import DEVICE_TYPE

if TYPE_CHECKING:
    from torch_dipu._fused.attention_sequences import Attention

_OPTIONS = "int window_left=-1, int window_right=-1, float softcap=0., Tensor? alibi_slopes=None"
_DEFAULTS: tuple[Any, ...] = (-1, -1, 0.0, None)
_AUTOCAST_KEYS = {
    "cpu": "AutocastCPU",
    DEVICE_TYPE: "AutocastCUDA" if DEVICE_TYPE == "cuda" else "AutocastPrivateUse1",
}

_library = torch.library.Library("dipu", "FRAGMENT")


def _packed(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_ends: Sequence[int],
    key_ends: Sequence[int],
    scale: float,
    *options: Any,
) -> "Attention":
    from torch_dipu._fused.attention_plan import spans_between
    from torch_dipu._fused.attention_sequences import Attention, Scoring

    check_inputs(query, key, value, 3)
    *scoring, slopes = options + _DEFAULTS[len(options) :]
    queries, keys = spans_between((0, *query_ends)), spans_between((0, *key_ends))
    return Attention(
        query[None], key[None], value[None], queries, keys, Scoring(scale, *scoring), slopes
    )


def _varlen(*arguments: Any) -> tuple[Tensor, Tensor]:
    output, logsumexp = _packed(*arguments).forward()
    return output[0], logsumexp[0]


def _varlen_meta(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    check_inputs(query, key, value, 3)
    tokens, heads, _width = query.shape
    logsumexp = query.new_empty((heads, tokens), dtype=wide_dtype(query))
    return query.new_empty((tokens, heads, value.size(2))), logsumexp


def _varlen_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    logsumexp: Tensor,
    *others: Any,
) -> tuple[Tensor, ...]:
    attention = _packed(query, key, value, *others)
    return tuple(each[0] for each in attention.backward(grad[None], output[None], logsumexp[None]))


def _paged(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    table: Tensor,
    key_lengths: Sequence[int],
    scale: float,
    *options: Any,
) -> Tensor:
    from torch_dipu._fused.attention_plan import spans_of_rows
    from torch_dipu._fused.attention_sequences import Attention, Scoring

    check_inputs(query, keys, values, 4)
    *scoring, slopes = options + _DEFAULTS[len(options) :]
    spans = spans_of_rows((query.size(1),) * len(query)), spans_of_rows(tuple(key_lengths))
    attention = Attention(
        query, keys, values, *spans, Scoring(scale, *scoring), slopes, block_table=table
    )
    return attention.forward(wants_logsumexp=False)[0]


def _paged_meta(query: Tensor, keys: Tensor, values: Tensor, *_: Any) -> Tensor:
    check_inputs(query, keys, values, 4)
    return query.new_empty((*query.shape[:3], values.size(3)))


def _autocast(op: OpOverload, device_type: str, *arguments: Any) -> Any:
    """Narrows the query, key and value, as for scaled_dot_product_attention."""
    dtype = torch.get_autocast_dtype(device_type)
    narrowed = (
        each.to(dtype) if each.is_floating_point() and each.dtype != torch.float64 else each
        for each in arguments[:3]
    )
    with torch._C._DisableAutocast():
        return op(*narrowed, *arguments[3:])


def _define_forward(
    schema: str, default: Callable[..., Any], meta: Callable[..., Any]
) -> OpOverload:
    op = definition.define(schema, default, meta)
    for device_type, key in _AUTOCAST_KEYS.items():
        _library.impl(op, functools.partial(_autocast, op, device_type), key)
    return op


varlen_attention = _define_forward(
    "varlen_attention(Tensor query, Tensor key, Tensor value, int[] query_ends, int[] key_ends, "
    f"float scale, {_OPTIONS}) -> (Tensor, Tensor)",
    _varlen,
    _varlen_meta,
)
varlen_attention_backward = definition.define(
    "varlen_attention_backward(Tensor grad, Tensor query, Tensor key, Tensor value, Tensor output, "
    "Tensor logsumexp, int[] query_ends, int[] key_ends, float scale, int window_left, "
    "int window_right, float softcap, Tensor? alibi_slopes) -> (Tensor, Tensor, Tensor)",
    _varlen_backward,
    lambda grad, *inputs: tuple(map(empty_like, inputs[:3])),
)
paged_attention = _define_forward(
    "paged_attention(Tensor query, Tensor key_cache, Tensor value_cache, Tensor block_table, "
    f"int[] key_lengths, float scale, {_OPTIONS}) -> Tensor",
    _paged,
    _paged_meta,
)


def _refusal(message: str) -> Callable[..., Any]:
    def refuse(*_: Any) -> None:
        raise NotImplementedError(message)

    return refuse


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    query, key, value, *ctx.options, slopes = inputs
    ctx.save_for_backward(query, key, value, *output, slopes)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * len(ctx.needs_input_grad)
    *tensors, slopes = ctx.saved_tensors
    gradients = varlen_attention_backward(grad, *tensors, *ctx.options, slopes)
    return *gradients, *[None] * (len(ctx.needs_input_grad) - 3)


def keep_nothing(ctx: Any, inputs: Any, output: Any) -> None:
    pass


NO_SECOND_DERIVATIVE = _refusal(
    "Fused attention has no second derivative. "
    "Use scaled_dot_product_attention under sdpa_kernel(SDPBackend.MATH).",
)
NO_GRADIENT_OF_CACHES = _refusal(
    "Attention over a cache has no gradient. Pass the keys and values themselves."
)

differentiate(varlen_attention, _save, _gradients)
differentiate(varlen_attention_backward, keep_nothing, NO_SECOND_DERIVATIVE)
differentiate(paged_attention, keep_nothing, NO_GRADIENT_OF_CACHES)
