import contextlib
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from op_tools._base.call import Call, Gradients, Proceed, distinct_tensors, tensor_labels
from op_tools._base.describe import text_cell
from op_tools._base.devices import CPU, random_state
from op_tools._base.ops import Op
from op_tools._base.printing import (
    argument_rows,
    argument_table,
    gradient_rows,
    say,
    say_once,
    table,
)
from op_tools._base.settings import Settings
from op_tools._base.tensors import cpu_copy, overlaps_another, plain_values, storage_id
from op_tools._base.trees import Args, Kwargs, is_tensor, labelled, map_tensors, tensors_in
from op_tools._capture.folder import CaptureFolder, circumstances, take_turn
from op_tools._compare.comparison import Comparison, ToleranceOf, compare_tensors, compare_trees
from op_tools._compare.leeway import Doubt, Inquiry, Rerun
from op_tools._compare.precision import HALVES, TO_DOUBLE, Precision, coarser, precisions_for
from op_tools._compare.reference import Reference, Snapshot, Variation
from op_tools._compare.ties import adopt_ties
from op_tools._engine.tool import Tool
from op_tools._results.process import csv_log
from op_tools._tools.dtype_cast import casts_for, casts_text

_COLUMNS = (
    "forward_id",
    "name",
    "allclose",
    "cosine_similarity",
    "max_abs_diff",
    "max_relative_diff",
    "atol",
    "rtol",
    "error_info",
)
_CLEARED = "within what rounding inside the op can cause"


@dataclass
class _Evidence:
    """What is kept of a call until its backward. All of it is on the CPU."""

    function: Callable[..., Any]
    snapshot: Snapshot
    reference: Reference
    result: Any
    labels: list[str]
    facts: dict[str, Any]
    folder: CaptureFolder | None = None


class OpAutoCompare(Tool):
    """Runs each call again on the CPU in float64, and compares results, arguments and gradients."""

    _name, _stem = "autocompare", "OP_AUTOCOMPARE"
    _follows_backward = _makes_findings = True

    def _adopt(self, settings: Settings) -> None:
        super()._adopt(settings)
        self._log_path = os.path.join(
            self._output_dir, "op_autocompare_result", "op_autocompare_info"
        )
        self._tolerance = functools.cache(
            functools.partial(settings.tolerance, on_use=self._announce)
        )
        self._has_cast_map = functools.cache(
            lambda word: settings.has_cast_map(self._cast_words(word))
        )

    def _prepare(self) -> None:
        super()._prepare()
        # glibc keeps free memory up to twice the largest block that it has seen freed. Without
        # this, every step would fault the reference's tensors in afresh.
        torch.UntypedStorage(24 << 20, device=CPU)

    def _can_handle(self, op: Op, args: Args, kwargs: Kwargs) -> bool:
        return op.is_repeatable and not op.draws(args, kwargs)

    def _cast_words(self, op_word: str) -> list[str]:
        is_norm = op_word in ("_foreach_norm", "vector_norm", "linalg_vector_norm")
        return [op_word, "norm"] if is_norm else [op_word]

    def _forward(
        self, call: Call, function: Callable[..., Any], proceed: Proceed, args: Args, kwargs: Kwargs
    ) -> Any:
        name, word = call.op.name, call.op.word
        tensors = distinct_tensors(args, kwargs)
        rows = self._input_rows(call, args, kwargs)
        snapshot = Snapshot(args, kwargs, tensors)
        generators = (call.device, CPU) if call.op.is_foreign else (call.device,)
        states = [random_state(device) for device in generators]

        result = proceed(args, kwargs)

        if states != [random_state(device) for device in generators]:
            self._leave_unchecked(call, "it draws random numbers")
            return result
        facts = circumstances(call)
        chosen = casts_for(self, call.op, args, kwargs) if self._has_cast_map(word) else None
        precisions = precisions_for(call, args, kwargs, result, facts["autocast"], chosen)
        try:
            reference = _first_reference(call, function, snapshot, precisions)
        except Exception as error:
            self._leave_unchecked(call, f"the CPU cannot run it: {error}")
            return result

        if call.may_write and call.op.has_stages and _has_lost_aliasing(tensors, reference):
            self._leave_unchecked(call, "it writes to memory that its arguments share")
            return result

        labels = tensor_labels(args, kwargs, tensors)
        evidence = _Evidence(
            function, snapshot, reference, map_tensors(cpu_copy, result), labels, facts
        )
        adopt_ties(call.op, reference.args, reference.kwargs, reference.result, evidence.result)
        tolerance_of = functools.partial(self._tolerance, word.upper())
        comparisons = _compare_forward(call, tensors, evidence, tolerance_of)
        if not self._options.quiet:
            rows += argument_rows(f"{name} inputs", reference.args, reference.kwargs, "(cpu)")
            rows += argument_rows(f"{name} outputs", (result,))
            rows += argument_rows(f"{name} outputs", (reference.result,), suffix="(cpu)")
            present = {tensor.dtype for tensor in tensors}
            casts = {old: new for old, new in reference.precision.casts.items() if old in present}
            note = f" cpu_dtype_cast_info: {casts_text(casts) or None}"
            say(call.heading(self._name, note), argument_table(rows))
        call.listeners.append(functools.partial(self._backward, [evidence]))
        self._conclude(call, comparisons, evidence)
        return result

    def _backward(self, kept: list[_Evidence], call: Call, gradients: Gradients) -> None:
        self._count_backward(call)
        if not kept:
            self._leave_unchecked(call, "its gradient is being differentiated")
            return
        # Programs keep spent graphs alive, as by summing losses, so this must not wait for that.
        evidence = kept.pop() if gradients.is_last else kept[0]
        try:
            expected = evidence.reference.backward(gradients)
        except Exception as error:
            self._leave_unchecked(call, f"the CPU cannot run its backward: {error}")
            return

        tolerance_of = functools.partial(self._tolerance, call.op.word.upper())
        comparisons = _compare_backward(call, gradients, expected, evidence, tolerance_of)
        if not self._options.quiet:
            name = call.op.name
            rows = gradient_rows(name, gradients.outputs, gradients.inputs)
            rows += argument_rows(f"{name} grad_inputs", expected.inputs, suffix="(cpu)")
            say(call.heading(self._name, " backward"), argument_table(rows))
        self._conclude(call, comparisons, evidence, (gradients, expected))

    def _leave_unchecked(self, call: Call, why: str) -> None:
        for tally in self._tallies(call.op):
            tally.unchecked += 1
        if not self._options.quiet:
            line = f"op_tools: {call.op.name} is not compared where {why}".partition("\n")[0]
            say_once(line, topic=f"unchecked {call.op.name}")

    def _conclude(
        self,
        call: Call,
        comparisons: list[Comparison],
        evidence: _Evidence,
        gradients: tuple[Gradients, Gradients] | None = None,
    ) -> None:
        is_shown = not self._options.quiet
        rows = [(str(call.id), *_cells(call.op.name, comparison)) for comparison in comparisons]
        if is_shown:
            say(table(_COLUMNS, rows))
        log = csv_log(self._log_path, _COLUMNS, len(_COLUMNS))
        log.rows.extend([(row, is_shown) for row in rows])
        if len(log.rows) > self._options.cache_size:
            log.flush()
        if failures := [comparison for comparison in comparisons if not comparison.allclose]:
            worst = max(reversed(failures), key=lambda comparison: comparison.excess)
            folder = self._save(call, evidence, gradients)
            phase = "backward" if gradients else "forward"
            self._report(call, phase, str(worst), worst.excess, folder)

    def _save(
        self, call: Call, evidence: _Evidence, gradients: tuple[Gradients, Gradients] | None
    ) -> str | None:
        if evidence.folder is None:
            if not take_turn(self._name, call.op.name, self._options):
                return None
            folder = CaptureFolder(call, self._output_dir, self._options, group="autocompare")
            if not folder.save("device/input", *evidence.snapshot.as_they_were(), **evidence.facts):
                return None
            result = map_tensors(lambda tensor: tensor.to(call.device), evidence.result)
            folder.save("device/output", (result,))
            facts: dict[str, Any] = evidence.facts | {"autocast": None}
            folder.save("cpu/input", *evidence.reference.original_arguments(), **facts)
            folder.save("cpu/output", (evidence.reference.result,))
            evidence.folder = folder
        if gradients:
            evidence.folder.save_gradients(gradients[0], "device")
            evidence.folder.save_gradients(gradients[1], "cpu")
        return evidence.folder.path


def _first_reference(
    call: Call, function: Callable[..., Any], snapshot: Snapshot, precisions: list[Precision]
) -> Reference:
    for precision in precisions[:-1]:
        with contextlib.suppress(Exception):
            return Reference(call, function, snapshot, precision)
    return Reference(call, function, snapshot, precisions[-1])


def _has_lost_aliasing(tensors: list[torch.Tensor], reference: Reference) -> bool:
    return overlaps_another(tensors, tensors) and overlaps_another(
        [tensor for index, tensor in enumerate(tensors) if reference.has_written(index)], tensors
    )


def _compare_forward(
    call: Call, tensors: list[torch.Tensor], evidence: _Evidence, tolerance_of: ToleranceOf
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
        run = Reference(call, evidence.function, evidence.snapshot, precision, variation)
        return values_of(run.tensors, run.result)

    sides = values_of(tensors, evidence.result), values_of(reference.tensors, reference.result)
    return _reconsidered(call, evidence, comparisons, *sides, rerun, is_backward=False)


def _compare_backward(
    call: Call,
    actual: Gradients,
    expected: Gradients,
    evidence: _Evidence,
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
        run = Reference(call, evidence.function, evidence.snapshot, precision, variation)
        return values_of(run.backward(actual))

    sides = values_of(actual), values_of(expected)
    return _reconsidered(call, evidence, comparisons, *sides, rerun, is_backward=True)


def _reconsidered(
    call: Call,
    evidence: _Evidence,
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


@functools.lru_cache(maxsize=1024)  # Most comparisons find no difference at all.
def _cells(op_name: str, comparison: Comparison) -> list[str]:
    numbers = (
        comparison.cosine_similarity,
        comparison.max_abs_diff,
        comparison.max_relative_diff,
        *comparison.tolerance,
    )
    return [
        text_cell(f"{op_name} {comparison.name}".ljust(30)),
        str(comparison.allclose),
        *[f"{number:.9f}" for number in numbers],
        text_cell(comparison.error_info),
    ]
