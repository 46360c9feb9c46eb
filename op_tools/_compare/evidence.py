"""Compares all that a call, or its backward, has made or written with the reference's."""

from dataclasses import dataclass
from typing import Any

import torch

from op_tools._base.call import Call, Gradients
from op_tools._base.tensors import plain_values, storage_id
from op_tools._base.trees import is_tensor, labelled, tensors_in
from op_tools._compare.comparison import Comparison, ToleranceOf, compare_tensors, compare_trees
from op_tools._compare.leeway import Doubt, Inquiry, Rerun
from op_tools._compare.precision import HALVES, TO_DOUBLE, Precision, coarser
from op_tools._compare.reference import Reference, Snapshot, Variation

_CLEARED = "within what rounding inside the op can cause"


@dataclass
class Evidence:
    """What is kept of a call until its backward. All of it is on the CPU."""

    snapshot: Snapshot
    reference: Reference
    result: Any
    labels: list[str]
    facts: dict[str, Any]


def compare_forward(
    call: Call, tensors: list[torch.Tensor], evidence: Evidence, tolerance_of: ToleranceOf
) -> list[Comparison]:
    """The results, and the arguments afterwards, which show missing, wrong or stray writes."""
    storages = [storage_id(tensor) for tensor in tensors] if call.may_write else []
    reference = evidence.reference
    comparisons = []
    written: list[int | None] = []  # For each comparison of an argument.
    for index, (tensor, label) in enumerate(zip(tensors, evidence.labels, strict=True)):
        if is_written := reference.has_written(index):
            expected = reference.tensors[index]
        elif storages and storages.count(storages[index]) > 1:
            continue  # On the device it shares memory with an argument that is written.
        else:
            expected = evidence.snapshot.values[index]
        written.append(index if is_written else None)
        comparisons.append(compare_tensors(f"input{label}", tensor, expected, tolerance_of))
    comparisons += compare_trees("output", evidence.result, reference.result, tolerance_of)
    if all(comparison.allclose for comparison in comparisons):
        return comparisons

    def values_of(arguments: list[torch.Tensor], result: Any) -> list[Any]:
        inputs = [None if index is None else arguments[index] for index in written]
        return inputs + [value for _, value in labelled((result,))]

    def rerun(precision: Precision, variation: Variation | None) -> list[Any]:
        run = Reference(call, evidence.snapshot, precision, variation)
        return values_of(run.tensors, run.result)

    sides = values_of(tensors, evidence.result), values_of(reference.tensors, reference.result)
    return _reconsidered(call, evidence, comparisons, *sides, rerun, is_backward=False)


def compare_backward(
    call: Call,
    actual: Gradients,
    expected: Gradients,
    evidence: Evidence,
    tolerance_of: ToleranceOf,
) -> list[Comparison]:
    rounding = evidence.reference.precision.rounding
    indices, comparisons = [], []
    for index, (ours, theirs) in enumerate(zip(actual.inputs, expected.inputs, strict=True)):
        if ours is not None and theirs is not None:
            name, precision = f"grad{evidence.labels[index]}", coarser(ours.dtype, rounding)
            indices.append(index)
            comparisons.append(compare_tensors(name, ours, theirs, tolerance_of, precision))
    if all(comparison.allclose for comparison in comparisons):
        return comparisons

    def values_of(gradients: Gradients) -> list[Any]:
        return [gradients.inputs[index] for index in indices]

    def rerun(precision: Precision, variation: Variation | None) -> list[Any]:
        run = Reference(call, evidence.snapshot, precision, variation)
        return values_of(run.backward(actual))

    sides = values_of(actual), values_of(expected)
    return _reconsidered(call, evidence, comparisons, *sides, rerun, is_backward=True)


def _reconsidered(
    call: Call,
    evidence: Evidence,
    comparisons: list[Comparison],
    actual: list[Any],
    expected: list[Any],
    rerun: Rerun,
    is_backward: bool,
) -> list[Comparison]:
    """Passes the failures that a right kernel's rounding explains."""
    precision = evidence.reference.precision
    if precision.casts is not TO_DOUBLE or not len(comparisons) == len(actual) == len(expected):
        return comparisons
    doubts = []
    for position, (comparison, ours, theirs) in enumerate(
        zip(comparisons, actual, expected, strict=True)
    ):
        if comparison.allclose or not (is_tensor(ours) and is_tensor(theirs) and ours.numel()):
            continue
        if ours.dtype not in (torch.float64, torch.complex128):
            dtype = coarser(ours.dtype, precision.rounding if is_backward else None)
            pair = plain_values(ours), plain_values(theirs)
            doubts.append(Doubt(position, *pair, comparison.tolerance, dtype))

    tensors = [*evidence.snapshot.values, *tensors_in(evidence.result)]
    half = next((tensor.dtype for tensor in tensors if tensor.dtype in HALVES), None)
    if call.op.is_foreign:
        half = half or evidence.facts["autocast"]
    terms = max((tensor.numel() for tensor in tensors), default=0)
    Inquiry(call.op, precision, half, terms, is_backward, rerun).settle(doubts)
    cleared = {doubt.position for doubt in doubts if doubt.is_cleared}
    return [
        comparison._replace(excess=1.0, error_info=_CLEARED) if position in cleared else comparison
        for position, comparison in enumerate(comparisons)
    ]
