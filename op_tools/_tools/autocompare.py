import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from op_tools._call import Call, Gradients, Proceed, distinct_tensors, tensor_labels
from op_tools._capture_folder import CaptureFolder, circumstances, take_turn
from op_tools._comparison import Comparison, compare_tensors, compare_trees
from op_tools._describe import text_cell
from op_tools._devices import CPU, random_state
from op_tools._ops import Op
from op_tools._printing import argument_rows, argument_table, gradient_rows, say, say_once, table
from op_tools._process import csv_log
from op_tools._reference import Reference, Snapshot
from op_tools._settings import Settings
from op_tools._tensors import cpu_copy, overlaps_another, storage_id
from op_tools._tool import Tool
from op_tools._tools.dtype_cast import casts_for, casts_text
from op_tools._trees import Args, Kwargs, map_tensors, tensors_in
from op_tools._values import Tolerance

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


@dataclass
class _Evidence:
    """What is kept of a call until its backward. All of it is on the CPU."""

    snapshot: Snapshot
    reference: Reference
    result: Any
    labels: list[str]
    facts: dict[str, Any]
    rounding: torch.dtype | None
    folder: CaptureFolder | None = None


class OpAutoCompare(Tool):
    """Runs each call again on the CPU, and compares results, arguments and gradients."""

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

    def _prepare(self) -> None:
        super()._prepare()
        # glibc keeps free memory up to twice the largest block that it has seen freed. Without
        # this, every step would fault the reference's tensors in afresh.
        torch.UntypedStorage(24 << 20, device=CPU)

    def _can_handle(self, op: Op, args: Args, kwargs: Kwargs) -> bool:
        return op.is_repeatable and not op.draws(args, kwargs)

    def _cast_words(self, op_word: str) -> list[str]:
        # In float32, the CPU's norm of a large tensor is itself beyond the tolerance.
        is_norm = op_word in ("_foreach_norm", "vector_norm", "linalg_vector_norm")
        return [op_word, "norm"] if is_norm else [op_word]

    def _forward(
        self, call: Call, function: Callable[..., Any], proceed: Proceed, args: Args, kwargs: Kwargs
    ) -> Any:
        name = call.op.name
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
        casts = casts_for(self, call.op, args, kwargs)
        rounding = facts["autocast"]
        if rounding and (
            call.op.fixes_dtype(args, kwargs)
            or call.may_write
            or not any(tensor.dtype == rounding for tensor in tensors_in(result))
        ):
            rounding = None
        try:
            reference = Reference(call, function, snapshot, casts, rounding)
        except Exception as error:
            self._leave_unchecked(call, f"the CPU cannot run it: {error}")
            return result

        if call.may_write and call.op.has_stages and _has_lost_aliasing(tensors, reference):
            self._leave_unchecked(call, "it writes to memory that its arguments share")
            return result

        labels = tensor_labels(args, kwargs, tensors)
        evidence = _Evidence(
            snapshot, reference, map_tensors(cpu_copy, result), labels, facts, rounding
        )
        tolerance_of = functools.partial(self._tolerance, call.op.word.upper())
        comparisons = [
            *_compare_inputs(call, tensors, evidence, tolerance_of),
            *compare_trees("output", evidence.result, reference.result, tolerance_of),
        ]
        if not self._options.quiet:
            rows += argument_rows(f"{name} inputs", reference.args, reference.kwargs, "(cpu)")
            rows += argument_rows(f"{name} outputs", (result,))
            rows += argument_rows(f"{name} outputs", (reference.result,), suffix="(cpu)")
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

        def tolerance_of(dtype: torch.dtype) -> Tolerance:
            return self._tolerance(call.op.word.upper(), evidence.rounding or dtype)

        comparisons = [
            compare_tensors(f"grad{label}", ours, theirs, tolerance_of)
            for label, ours, theirs in zip(
                evidence.labels, gradients.inputs, expected.inputs, strict=True
            )
            if ours is not None and theirs is not None
        ]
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


def _has_lost_aliasing(tensors: list[torch.Tensor], reference: Reference) -> bool:
    return overlaps_another(tensors, tensors) and overlaps_another(
        [tensor for index, tensor in enumerate(tensors) if reference.has_written(index)], tensors
    )


def _compare_inputs(
    call: Call,
    tensors: list[torch.Tensor],
    evidence: _Evidence,
    tolerance_of: Callable[[torch.dtype], Tolerance],
) -> list[Comparison]:
    """The arguments after the call, which shows writes that are missing, wrong or stray."""
    storages = [storage_id(tensor) for tensor in tensors] if call.may_write else []
    comparisons = []
    for index, (tensor, label) in enumerate(zip(tensors, evidence.labels, strict=True)):
        before, expected = evidence.snapshot.values[index], evidence.reference.tensors[index]
        if not evidence.reference.has_written(index):
            if storages and storages.count(storages[index]) > 1:
                continue  # On the device it shares memory with an argument that is written.
            expected = before
        comparisons.append(compare_tensors(f"input{label}", tensor, expected, tolerance_of))
    return comparisons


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
