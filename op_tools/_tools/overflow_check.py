import cmath
import enum
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from op_tools._base.call import Call, Gradients, Proceed, distinct_tensors, products_of
from op_tools._base.printing import argument_rows, argument_table, gradient_rows, say, table
from op_tools._base.tensors import plain_values, storage_id
from op_tools._base.trees import Args, Kwargs, is_tensor, labelled, leaves, tensors_in
from op_tools._engine.tool import Tool

_COLUMNS = ("name", "inf_or_nan", "min", "max", "mean", "std", "norm")


class _Bad(enum.IntEnum):
    NOTHING = 0
    INFINITY = 1
    NAN = 2


def _badness_of(value: Any) -> _Bad:
    if isinstance(value, (float, complex)) and not cmath.isfinite(value):
        return _Bad.NAN if cmath.isnan(value) else _Bad.INFINITY
    if not is_tensor(value) or not (value.is_floating_point() or value.is_complex()):
        return _Bad.NOTHING
    # A finite sum clears a tensor without fetching it. Any other may just be a large sum.
    can_sum = value.dtype in _SUMMED_AS and value.layout is torch.strided
    if can_sum and math.isfinite(value.detach().sum(dtype=_SUMMED_AS[value.dtype]).item()):
        return _Bad.NOTHING
    values = plain_values(value.detach().coalesce().values() if value.is_sparse else value)
    values = values.float() if values.element_size() == 1 else values
    if values.isnan().any():
        return _Bad.NAN
    return _Bad.INFINITY if values.isinf().any() else _Bad.NOTHING


_SUMMED_AS = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.float32: None,
    torch.float64: None,
}


def _badness(values: Sequence[Any]) -> _Bad:
    return max(map(_badness_of, values), default=_Bad.NOTHING)


def _statistics(name: str, args: Any, kwargs: Kwargs | None = None) -> list[list[Any]]:
    rows = []
    for label, value in labelled(args, kwargs):
        numbers = [""] * 5
        if is_tensor(value) and value.numel():
            values = plain_values(value)
            values = (values.abs() if values.is_complex() else values).float()
            spread = values.std() if values.numel() > 1 else 0.0
            measures = (values.min(), values.max(), values.mean(), spread, values.norm())
            numbers = [f"{float(measure):.6g}" for measure in measures]
        rows.append([name + (label or "[0]"), bool(_badness(leaves(value))), *numbers])
    return rows


class OpOverflowCheck(Tool):
    """Looks for infinities and NaNs in each call's results and gradients.

    Masks hold infinities on purpose, so one that a forward only passes on is no finding.
    """

    _name, _stem = "overflow_check", "OP_OVERFLOW_CHECK"
    _follows_backward = _makes_findings = True

    def _forward(self, call: Call, proceed: Proceed, args: Args, kwargs: Kwargs) -> Any:
        op, is_quiet = call.op, self._options.quiet
        rows = self._input_rows(call, args, kwargs)
        statistics = [] if is_quiet else _statistics(f"{op.name} input", args, kwargs)
        # Inputs matter only where a result is bad, but a write would destroy the evidence.
        given = _given(args, kwargs) if call.may_write else None
        was_bad = _badness(tensors_in(args[:1])) if given and op.is_in_place else _Bad.NOTHING

        result = proceed(args, kwargs)

        if not is_quiet:
            rows += argument_rows(f"{op.name} outputs", (result,))
            statistics += _statistics(f"{op.name} output", (result,))
            say(call.heading(self._name), argument_table(rows), table(_COLUMNS, statistics))
        call.listeners.append(self._backward)
        if op.is_uninitialized or op.is_view:
            return result
        products = products_of(call.op, args, result)
        made = _badness(products or leaves(result))
        # What a buffer held before it was written in part, or what a view shows, is not news.
        if made > was_bad and (call.may_write or not _are_views(products, args, kwargs)):
            if given is None:
                given = _given(args, kwargs)
            self._judge(call, "forward", made, given, "output", "inputs")
        return result

    def _backward(self, call: Call, gradients: Gradients) -> None:
        self._count_backward(call)
        if not self._options.quiet:
            name = call.op.name
            rows = gradient_rows(name, gradients.outputs, gradients.inputs)
            statistics = [
                *_statistics(f"{name} grad_inputs", gradients.inputs),
                *_statistics(f"{name} grad_outputs", gradients.outputs),
            ]
            heading = call.heading(self._name, " backward")
            say(heading, argument_table(rows), table(_COLUMNS, statistics))
        if made := _badness(gradients.inputs):
            given = _badness(gradients.outputs)
            self._judge(call, "backward", made, given, "grad_inputs", "grad_outputs")

    def _judge(
        self, call: Call, phase: str, made: _Bad, given: _Bad, results: str, sources: str
    ) -> None:
        word = "NaN" if made is _Bad.NAN else "inf"
        if made > given:
            origin = f"{sources} that hold inf" if given else f"finite {sources}"
            self._report(call, phase, f"{word} in {results}, from {origin}", math.inf)
        elif made is _Bad.NAN or phase == "backward":
            # Its source may be the data, a sum of gradients, or an op that is not checked.
            self._report(call, phase, f"{word} in {results}, passed on from {sources}", math.inf)


def _given(args: Args, kwargs: Kwargs) -> _Bad:
    return _badness(leaves((args, [value for key, value in kwargs.items() if key != "out"])))


def _are_views(products: list[Tensor], args: Args, kwargs: Kwargs) -> bool:
    given = {storage_id(tensor) for tensor in distinct_tensors(args, kwargs)}
    return bool(products) and all(storage_id(tensor) in given for tensor in products)
