"""Simulates the allocators on traces for `dipu replay`, and says which settings do best."""

import argparse
import importlib.util
import json
import statistics
import sys
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from torch_dipu import _C
from torch_dipu._cli import trace_file
from torch_dipu._cli.trace_file import Recorded

_FORMAT_VERSION = 1
_SMALLEST_DEVICE, _LARGEST_DEVICE = 2**21, 2**47
_USUAL_DEVICE = 80 * 2**30  # For a trace that does not give its own.
# Settings other than the default are recommended only if they reserve this much less.
_WORTHWHILE_SAVING = 0.03
_HEADINGS = ("ns/call", "reserved", "/requested", "mallocs", "frees", "pages moved", "warm calls")


@dataclass(frozen=True)
class _Setup:
    algorithm: str
    options: str | None = None  # None: those of the environment.

    def __str__(self) -> str:
        return self.algorithm if self.options is None else f"{self.algorithm} {self.options}"


# A setup's measurements on one trace. Those that did not fit are absent.
_Results = dict[_Setup, dict[str, Any]]


def compare_allocators(
    parser: argparse.ArgumentParser, options: argparse.Namespace, algorithms: Iterable[str]
) -> int:
    chosen_bytes = _chosen_bytes(parser, options.device_memory)
    if options.plot is not None:
        _check_plot(parser, options.plot)

    setups = [_Setup(name) for name in dict.fromkeys(algorithms)]
    measured: list[tuple[Recorded, _Results]] = []
    for path in options.traces:
        recorded = _open(path)
        if recorded and (device_bytes := chosen_bytes or _recorded_bytes(recorded)):
            extras = [] if options.json or options.algorithm else _other_torch_setups(recorded)
            results = _simulate(recorded, setups + extras, device_bytes, options.json)
            measured.append((recorded, results))

    if measured and not options.json and len(setups) > 1:
        print(_recommendation(measured))
    is_plotted = options.plot is None or _plot(options.plot, measured)
    return 0 if len(measured) == len(options.traces) and _fitting(measured) and is_plotted else 1


def _chosen_bytes(parser: argparse.ArgumentParser, text: str | None) -> int | None:
    if text is None:
        return None
    size = _C.parse_bytes(text.encode(errors="replace")) or 0
    if not _SMALLEST_DEVICE <= size <= _LARGEST_DEVICE:
        parser.error(
            f"--device-memory takes a size such as 40GiB, from 2MiB to 128TiB, not '{text}'"
        )
    return size


def _recorded_bytes(recorded: Recorded) -> int | None:
    """None if only the user can tell."""
    room = recorded.room()
    if room is not None:
        return min(max(room, 1), _LARGEST_DEVICE)
    if recorded.refusals:
        _complain(
            f"{recorded.path}: the run ran out of memory, and a trace of version 1 does not say "
            "how much its device had. Give that with --device-memory."
        )
        return None
    return _USUAL_DEVICE


def _complain(message: str) -> None:
    print(f"dipu: {message}", file=sys.stderr)


def _printable(name: str) -> str:
    """A file's name need not be valid text."""
    return name.encode(errors="backslashreplace").decode()


def _own_options() -> str:
    return _C.allocator_options()["PYTORCH_CUDA_ALLOC_CONF"]


def _other_torch_setups(recorded: Recorded) -> list[_Setup]:
    """Whichever kinds of segment the environment's options do not already give."""
    paged, separate = (_Setup("TORCH", f"expandable_segments:{is_on}") for is_on in (True, False))
    if recorded.trace.paging == "only-segments":
        return []
    if _own_options():
        return [paged, separate]
    return [separate if recorded.trace.paging == "pages" else paged]


def _open(path: Path) -> Recorded | None:
    try:
        recorded = trace_file.read(path)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        _complain(f"{path}: {getattr(error, 'strerror', None) or error}")
        return None
    if recorded.is_cut_short:
        _complain(
            f"{path} stops before its program's end. The figures are for the part that it has."
        )
    return recorded


def _simulate(
    recorded: Recorded, setups: list[_Setup], device_bytes: int, as_json: bool
) -> _Results:
    """Prints each result as it arrives."""
    path, size = recorded.path, _C.format_bytes(device_bytes)
    if not as_json:
        _print_heading(recorded, size)
    results: _Results = {}
    for setup in setups:
        # A simulation has one stream and no private pools, so it may fit where the run did not.
        if recorded.has_failed(setup.algorithm, setup.options or _own_options(), device_bytes):
            _complain(f"{path} does not fit in {size} under {setup}. The run itself showed that.")
            continue
        try:
            results[setup] = _C.simulate(
                recorded.trace, setup.algorithm, setup.options, device_bytes
            )
        except torch.OutOfMemoryError as error:
            cause = " ".join(str(error).splitlines()[:2])
            _complain(f"{path} does not fit in {size} under {setup}. {cause}")
            continue
        if as_json:
            _print_json(path, setup, results[setup])
        else:
            _print_figures(setup, results[setup])
    if not as_json:
        print()
    return results


def _print_heading(recorded: Recorded, size: str) -> None:
    name, trace = _printable(recorded.path.name), recorded.trace
    peak = _C.format_bytes(trace.peak_requested_bytes)
    print(f"{name}: {len(trace):,} calls, {peak} requested at the peak, on a device of {size}")
    if recorded.refusals:
        largest = _C.format_bytes(max(each.size for each in recorded.refusals))
        print(
            f"The run ran out of memory, for a request of {largest}. The replay includes what was "
            "refused,\nbut cannot know what the run would have needed next."
        )
    _print_row("", *_HEADINGS)


def _print_json(path: Path, setup: _Setup, result: dict[str, Any]) -> None:
    head = {"format_version": _FORMAT_VERSION, "trace": path.name, "algorithm": setup.algorithm}
    figures = {key: round(value, 1) for key, value in result.items() if key != "timeline"}
    print(json.dumps(head | figures), flush=True)


def _print_figures(setup: _Setup, result: dict[str, Any]) -> None:
    _print_row(
        str(setup),
        f"{result['ns_per_call']:.1f}",
        _C.format_bytes(result["peak_reserved_bytes"]),
        f"{_overhead(result):.3f}",
        *(f"{result[key]:,}" for key in ("device_mallocs", "device_frees", "pages_moved")),
        f"{result['warm_device_calls']:,.0f}",
    )


def _print_row(name: str, *cells: str) -> None:
    print(f"  {name:<32}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def _overhead(result: dict[str, Any]) -> float:
    return result["peak_reserved_bytes"] / result["peak_requested_bytes"]


def _fitting(measured: list[tuple[Recorded, _Results]]) -> list[_Setup]:
    """The setups that fit every trace."""
    return [s for s in measured[0][1] if all(s in results for _, results in measured)]


def _recommendation(measured: list[tuple[Recorded, _Results]]) -> str:
    """The tightest setup among those that fit every trace and call the device least once warm.

    Calls are free in a simulation, but each costs tens of microseconds or more on a real device.
    """
    fitting, figures = _fitting(measured), [results for _, results in measured]
    if not fitting:
        return "No algorithm fits every trace. Use a larger device, or a smaller batch."
    calls = {setup: sum(each[setup]["warm_device_calls"] for each in figures) for setup in fitting}
    overheads = {
        setup: statistics.geometric_mean(_overhead(each[setup]) for each in figures)
        for setup in fitting
        if calls[setup] <= 2 * min(calls.values())
    }
    tightest = min(overheads.values())
    best = next(s for s in overheads if overheads[s] * (1 - _WORTHWHILE_SAVING) <= tightest)
    lines = [
        f"Recommended settings, which reserve {overheads[best]:.3f} times the peak requested:",
        f"  DIPU_DEVICE_MEMCACHING_ALGORITHM={best.algorithm}",
    ]
    if best.options is not None:
        lines.append(f"  DIPU_TORCH_ALLOCATOR_CONF={best.options}")
    elif best.algorithm == "TORCH" and any(
        each.options for recorded, _ in measured for each in recorded.refusals
    ):  # The options that failed must not stay in force.
        usual = f"expandable_segments:{measured[0][0].trace.paging == 'pages'}"
        lines.append(f"  DIPU_TORCH_ALLOCATOR_CONF={_own_options() or usual}")
    return "\n".join(lines)


def _check_plot(parser: argparse.ArgumentParser, path: Path) -> None:
    """Fails before the simulation, which can be long."""
    if importlib.util.find_spec("matplotlib") is None:
        parser.error(f"--plot needs matplotlib: {sys.executable} -m pip install matplotlib")
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        parser.error(f"--plot takes a name that ends in .png, .svg or .pdf, not '{path}'")
    if not path.parent.is_dir():
        parser.error(f"--plot cannot write '{path}': there is no folder '{path.parent}'")


def _plot(path: Path, measured: list[tuple[Recorded, _Results]]) -> bool:
    from torch_dipu._cli.simulation_plot import draw

    panels = [
        (_printable(recorded.path.name), {str(s): each["timeline"] for s, each in results.items()})
        for recorded, results in measured
        if results
    ]
    try:
        if panels:
            draw(path, panels)
    except OSError as error:
        _complain(f"{path}: {error.strerror}")
        return False
    return bool(panels)
