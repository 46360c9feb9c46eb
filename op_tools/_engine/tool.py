"""What the seven tools have in common."""

import functools
import os
from typing import Any, ClassVar, TypeVar

import torch

from op_tools._base.call import Call, Proceed
from op_tools._base.devices import CPU, is_capturing
from op_tools._base.location import location_text, users_line
from op_tools._base.ops import Op
from op_tools._base.printing import argument_rows, say, say_once
from op_tools._base.settings import Settings, current_settings, parse_option
from op_tools._base.trees import Args, Kwargs
from op_tools._engine import interception
from op_tools._results import BadOpError, Finding, OpResult, Results
from op_tools._results.process import (
    add_finding,
    flush_logs,
    mark,
    open_process,
    process,
    totals_of,
    use_folder,
)

_Self = TypeVar("_Self", bound="Tool")
# An op's totals in one tool object, and in the process.
Tallies = tuple[OpResult, OpResult]

# Outermost first. A tool sees the work of those after it as the op's, so a comparison shows what
# running on the CPU has cured, and no check counts towards a time.
_NESTING = (
    "dump_op_args",
    "op_capture",
    "overflow_check",
    "autocompare",
    "measure_op_time",
    "cast_dtype",
    "fallback",
)


class Tool:
    """Handles the calls of the threads that have started it. Keywords outrank their variables."""

    _name: ClassVar[str]
    _stem: ClassVar[str]
    _follows_backward: ClassVar[bool] = False
    _makes_findings: ClassVar[bool] = False
    _waits_for_device: ClassVar[bool] = True

    def __init__(self, **options: object) -> None:
        parsed = {field: parse_option(field, value) for field, value in options.items()}
        self._overrides = {field: value for field, value in parsed.items() if value is not None}
        self._depth = _NESTING.index(self._name)
        self.results = Results(self._name)
        self._given_dir: str | None = None
        self._adopt(current_settings())

    def start(self) -> None:
        self._prepare()
        interception.start(self)

    def stop(self) -> None:
        if not interception.stop(self):
            raise RuntimeError(
                f"This {type(self).__name__} is not running on this thread. Call stop() once for "
                "each start(), on the thread that called it."
            )
        flush_logs()

    def end(self) -> None:
        """Another name for `stop`."""
        self.stop()

    def __enter__(self: _Self) -> _Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _forward(self, call: Call, proceed: Proceed, args: Args, kwargs: Kwargs) -> Any:
        """Runs the op by `proceed`. `call.function` is the op with no tool around it."""
        raise NotImplementedError

    def _can_handle(self, op: Op, args: Args, kwargs: Kwargs) -> bool:
        return True

    def _cast_words(self, op_word: str) -> list[str]:
        """The ops whose cast maps apply to this one, in order."""
        return [op_word]

    def _prepare(self) -> None:
        self._given_dir = None
        self._adopt(current_settings())
        totals_of(self._name)
        open_process()

    def _adopt(self, settings: Settings) -> None:
        options = settings.options._replace(**self._overrides)
        self._options = options
        if self._given_dir != options.output_dir:  # Only then, or `chdir` would scatter the files.
            self._output_dir = os.path.abspath(options.output_dir)
            self._given_dir = options.output_dir
        self._announce = announce = None if options.quiet else say_once
        self._shows_location = self._makes_findings or not options.quiet
        self._cast_map = functools.cache(
            lambda word: settings.cast_map(self._cast_words(word), announce)
        )
        self._selected: dict[str, bool] = {}
        self._known_tallies: dict[str, Tallies] = {}
        self._settings = settings

    def _accept(
        self, settings: Settings, op: Op, device: torch.device, args: Args, kwargs: Kwargs
    ) -> bool:
        """Whether this tool handles the call, which is then counted."""
        if settings is not self._settings:
            self._adopt(settings)
        options = self._options
        if not options.include_cpu and device == CPU:
            return False
        if options.steps and process.step not in options.steps:
            return False
        is_selected = self._selected.get(op.name)
        if is_selected is None:
            is_allowed = self._is_listed(op, f"{self._stem}_LIST")
            is_disabled = self._is_listed(op, f"{self._stem}_DISABLE_LIST")
            is_selected = self._selected[op.name] = is_allowed and not is_disabled
        if is_selected and self._waits_for_device and is_capturing(device):
            say_once(f"op_tools: {self._name} leaves alone the calls that a CUDA graph captures.")
            return False
        is_wanted = is_selected and self._can_handle(op, args, kwargs)
        if not options.quiet:
            say_once(f"{'apply' if is_wanted else 'skip'} {type(self).__name__}Hook on {op.name}")
        if is_wanted:
            own, total = self._known_tallies.get(op.name) or self._tallies(op)
            own.calls += 1
            total.calls += 1
        return is_wanted

    def _is_listed(self, op: Op, variable: str) -> bool:
        listed = self._settings.op_list(variable, self._announce)
        try:
            if listed.matches(op):
                return True
        except ValueError as error:
            raise ValueError(f"{variable} is not valid. {error}.") from None
        if miss := listed.near_miss(op):
            item, cause = miss
            say_once(f"op_tools: {item!r} in {variable} misses {op.name}, since {cause}.")
        return False

    def _tallies(self, op: Op) -> Tallies:
        if op.name not in self._known_tallies:
            open_process()
            mark("handled")
            use_folder(self._name, self._output_dir)
            location = location_text(users_line())
            own, total = (
                results._ops.setdefault(op.name, OpResult(op.name, location))
                for results in (self.results, totals_of(self._name))
            )
            self._known_tallies[op.name] = own, total
        return self._known_tallies[op.name]

    def _count_backward(self, call: Call) -> None:
        for tally in self._tallies(call.op):
            tally.backward_calls += 1

    def _report(
        self, call: Call, phase: str, message: str, severity: float, capture: str | None = None
    ) -> None:
        location = location_text(call.location)
        finding = Finding(
            self._name, call.op.name, call.id, phase, location, message, severity, capture
        )
        if (settings := current_settings()) is not self._settings:  # As after a `reset`.
            self._adopt(settings)
        is_first = self._tallies(call.op)[1].findings == 0
        self.results._add(finding)
        add_finding(finding)
        mark("found")
        if is_first or self._options.stop_on_finding:
            flush_logs()
        if self._options.stop_on_finding:
            error = BadOpError(str(finding))
            error.finding = finding
            raise error
        if is_first or not self._options.quiet:
            say(str(finding))

    def _input_rows(self, call: Call, args: Args, kwargs: Kwargs) -> list[list[Any]]:
        """Taken before the op runs, since it may change them. A quiet tool needs none."""
        return [] if self._options.quiet else argument_rows(f"{call.op.name} inputs", args, kwargs)
