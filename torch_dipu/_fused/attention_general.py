"""`dipu::attend`: attention with every option of the supplied libraries, and lengths as tensors.

It reads them only as it runs, so torch.compile needs no break for it, and a graph follows their
changes. `Call`, in attention_call.py, describes the arguments. Vendors need no kernel for it.
"""

from typing import Any

from torch import Tensor

from torch_dipu._fused.attention import NO_GRADIENT_OF_CACHES, NO_SECOND_DERIVATIVE, keep_nothing
from torch_dipu._fused.definition import define, differentiate, empty_like, wide_dtype


def _forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    from torch_dipu._fused import attention_call

    return attention_call.forward(*arguments)


def _backward(*arguments: Any) -> tuple[Tensor, ...]:
    from torch_dipu._fused import attention_call

    return attention_call.backward(*arguments)


def _forward_meta(_: bool, query: Tensor, key: Tensor, value: Tensor, *others: Any) -> Any:
    rows, places, heads, _width = query.shape
    logsumexp = query.new_empty((rows, heads, places), dtype=wide_dtype(query))
    return query.new_empty((rows, places, heads, value.size(3))), logsumexp


def _backward_meta(grad: Tensor, _: Tensor, __: Tensor, wants_bias: bool, *inputs: Any) -> Any:
    to_bias = empty_like(inputs[3]) if wants_bias else grad.new_empty(0)
    return *map(empty_like, inputs[:3]), to_bias


_ARGUMENTS = (
    "Tensor query, Tensor key, Tensor value, Tensor? bias, Tensor? alibi_slopes, Tensor? seed, "
    "Tensor? query_bounds, Tensor? query_lengths, Tensor? key_bounds, Tensor? key_lengths, "
    "Tensor? key_skips, Tensor? key_rows, Tensor? block_table, SymInt added_keys, float scale, "
    "int window_left, int window_right, float softcap, float dropout, bool aligns_ends, int chunk"
)
attend = define(
    f"attend(bool wants_logsumexp, {_ARGUMENTS}) -> (Tensor, Tensor)",
    _forward,
    _forward_meta,
    reads_values=True,
)
attend_backward = define(
    f"attend_backward(Tensor grad, Tensor output, Tensor logsumexp, bool wants_bias, {_ARGUMENTS})"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _backward_meta,
    reads_values=True,
)
_TENSOR_COUNT = _ARGUMENTS.count("Tensor")


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.numbers = inputs[1 + _TENSOR_COUNT :]
    ctx.save_for_backward(*output, *inputs[1 : 1 + _TENSOR_COUNT])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, grad: Tensor | None, __: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * len(ctx.needs_input_grad)
    output, logsumexp, *tensors = ctx.saved_tensors
    arguments = (*tensors, *ctx.numbers)
    *_, key_rows, block_table = tensors
    if key_rows is not None or block_table is not None:
        NO_GRADIENT_OF_CACHES()
    wants_bias = ctx.needs_input_grad[4]
    *gradients, to_bias = attend_backward(grad, output, logsumexp, wants_bias, *arguments)
    return None, *gradients, to_bias if wants_bias else None, *[None] * (len(arguments) - 4)


differentiate(attend, _save, _gradients)
differentiate(attend_backward, keep_nothing, NO_SECOND_DERIVATIVE)
