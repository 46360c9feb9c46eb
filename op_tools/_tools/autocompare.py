import contextlib
import functools
import os
from dataclasses import dataclass
from typing import Any

import torch

from op_tools._base.call import Call, Gradients, Proceed, distinct_tensors, tensor_labels
from op_tools._base.cells import text_cell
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
from op_tools._base.tensors import cpu_copy, overlaps_another
from op_tools._base.trees import Args, Kwargs, map_tensors
from op_tools._capture.folder import CaptureFolder, circumstances, take_turn
from op_tools._compare.comparison import Comparison
from op_tools._compare.evidence import Evidence, compare_backward, compare_forward
from op_tools._compare.precision import Precision, precisions_for
from op_tools._compare.reference import Reference, Snapshot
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


@dataclass
class _Kept(Evidence):
    folder: CaptureFolder | None = None  # Once the call has been saved.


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

    def _forward(self, call: Call, proceed: Proceed, args: Args, kwargs: Kwargs) -> Any:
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
            reference = _first_reference(call, snapshot, precisions)
        except Exception as error:
            self._leave_unchecked(call, f"the CPU cannot run it: {error}")
            return result

        if call.may_write and call.op.has_stages and _has_lost_aliasing(tensors, reference):
            self._leave_unchecked(call, "it writes to memory that its arguments share")
            return result

        labels = tensor_labels(args, kwargs, tensors)
        evidence = _Kept(snapshot, reference, map_tensors(cpu_copy, result), labels, facts)
        adopt_ties(call.op, reference.args, reference.kwargs, reference.result, evidence.result)
        tolerance_of = functools.partial(self._tolerance, word.upper())
        comparisons = compare_forward(call, tensors, evidence, tolerance_of)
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

    def _backward(self, kept: list[_Kept], call: Call, gradients: Gradients) -> None:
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
        comparisons = compare_backward(call, gradients, expected, evidence, tolerance_of)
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
        evidence: _Kept,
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
        self, call: Call, evidence: _Kept, gradients: tuple[Gradients, Gradients] | None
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


def _first_reference(call: Call, snapshot: Snapshot, precisions: list[Precision]) -> Reference:
    for precision in precisions[:-1]:
        with contextlib.suppress(Exception):
            return Reference(call, snapshot, precision)
    return Reference(call, snapshot, precisions[-1])


def _has_lost_aliasing(tensors: list[torch.Tensor], reference: Reference) -> bool:
    return overlaps_another(tensors, tensors) and overlaps_another(
        [tensor for index, tensor in enumerate(tensors) if reference.has_written(index)], tensors
    )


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
