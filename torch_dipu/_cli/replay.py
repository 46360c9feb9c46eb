"""`dipu replay`: compares the allocators on recorded traces, with no device."""

import argparse
import functools
import gzip
import importlib.util
import json
import os
import statistics
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_FORMAT_VERSION = 1
_GZIP_MAGIC = b"\x1f\x8b"
_ALGORITHMS = ("TORCH", "BF", "BS", "RAW")
_SMALLEST_DEVICE, _LARGEST_DEVICE = 2**21, 2**47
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


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "replay",
        help="compare the allocators on recorded traces",
        description="Replay allocation traces on a device that only keeps books, and recommend "
        "settings. DIPU_ALLOCATOR_TRACE=FILE records one. The allocators' own variables apply.",
    )
    parser.add_argument("traces", nargs="+", type=Path, metavar="TRACE", help="plain or gzipped")
    parser.add_argument(
        "--algorithm",
        action="append",
        type=lambda name: name.strip().upper(),
        choices=_ALGORITHMS,
        help="replay only this one (may be repeated)",
    )
    parser.add_argument("--device-memory", default="80GiB", metavar="SIZE", help="default: 80GiB")
    parser.add_argument("--json", action="store_true", help="print a line per trace and algorithm")
    parser.add_argument(
        "--plot",
        type=lambda name: Path(os.path.expanduser(name)),
        metavar="FILE",
        help="draw memory over time",
    )
    parser.set_defaults(command=functools.partial(_replay, parser))


def _replay(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    from torch_dipu._extension import load_extension

    try:
        load_extension()
        from torch_dipu import _C

        for warning in [*_C.setting_warnings(), *_C.check_allocator_settings()]:
            _complain(warning)
    except (ImportError, ValueError) as error:
        _complain(str(error))
        return 1
    device_bytes = _C.parse_bytes(options.device_memory.encode(errors="replace")) or 0
    if not _SMALLEST_DEVICE <= device_bytes <= _LARGEST_DEVICE:
        parser.error(
            f"--device-memory takes a size such as 40GiB, from 2MiB to 128TiB, "
            f"not '{options.device_memory}'"
        )
    if options.plot is not None:
        _check_plot(parser, options.plot)

    setups = [_Setup(name) for name in dict.fromkeys(options.algorithm or _ALGORITHMS)]
    # Worth a look for the recommendation, but no failure if it does not fit.
    extras = [] if options.json or options.algorithm else _other_torch_setups()
    status = 0
    measured: list[tuple[str, _Results]] = []
    for path in options.traces:
        results = _replay_file(path, setups + extras, device_bytes, options.json)
        if results is not None:
            measured.append((path.name, results))
        if results is None or not results.keys() >= set(setups):
            status = 1

    if measured and not options.json and len(setups) > 1:
        print(_recommendation([results for _, results in measured]))
    if options.plot is not None and not _plot(options.plot, measured):
        status = 1
    return status


def _complain(message: str) -> None:
    print(f"dipu: {message}", file=sys.stderr)


def _printable(name: str) -> str:
    """A file's name need not be valid text."""
    return name.encode(errors="backslashreplace").decode()


def _other_torch_setups() -> list[_Setup]:
    """Whichever kinds of segment the environment's options do not already give."""
    from torch_dipu import _C

    separate = _Setup("TORCH", "expandable_segments:False")
    has_options = _C.allocator_options()["PYTORCH_CUDA_ALLOC_CONF"] != ""
    return [_Setup("TORCH", "expandable_segments:True"), separate] if has_options else [separate]


def _replay_file(
    path: Path, setups: list[_Setup], device_bytes: int, as_json: bool
) -> _Results | None:
    """Prints each result as it arrives. None if the file is no trace."""
    import torch

    from torch_dipu import _C

    try:
        text = path.read_bytes()
        trace = _C.Trace(gzip.decompress(text) if text.startswith(_GZIP_MAGIC) else text)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        _complain(f"{path}: {getattr(error, 'strerror', None) or error}")
        return None
    if not as_json:
        peak = _C.format_bytes(trace.peak_requested_bytes)
        print(f"{_printable(path.name)}: {len(trace):,} calls, {peak} requested at the peak")
        _print_row("", *_HEADINGS)

    results: _Results = {}
    for setup in setups:
        try:
            results[setup] = _C.replay(trace, setup.algorithm, setup.options, device_bytes)
        except torch.OutOfMemoryError as error:
            size = _C.format_bytes(device_bytes)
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


def _print_json(path: Path, setup: _Setup, result: dict[str, Any]) -> None:
    head = {"format_version": _FORMAT_VERSION, "trace": path.name, "algorithm": setup.algorithm}
    figures = {key: round(value, 1) for key, value in result.items() if key != "timeline"}
    print(json.dumps(head | figures), flush=True)


def _print_figures(setup: _Setup, result: dict[str, Any]) -> None:
    from torch_dipu import _C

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


def _recommendation(measured: list[_Results]) -> str:
    """The tightest setup among those that fit every trace and call the device least once warm.

    Calls are free in a replay, but each costs tens of microseconds or more on a real device.
    """
    fitting = [setup for setup in measured[0] if all(setup in results for results in measured)]
    if not fitting:
        return "No algorithm fits every trace. Use a larger device, or a smaller batch."
    calls = {setup: sum(each[setup]["warm_device_calls"] for each in measured) for setup in fitting}
    overheads = {
        setup: statistics.geometric_mean(_overhead(each[setup]) for each in measured)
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
    return "\n".join(lines)


def _check_plot(parser: argparse.ArgumentParser, path: Path) -> None:
    """Fails before the replay, which can be long."""
    if importlib.util.find_spec("matplotlib") is None:
        parser.error(f"--plot needs matplotlib: {sys.executable} -m pip install matplotlib")
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        parser.error(f"--plot takes a name that ends in .png, .svg or .pdf, not '{path}'")
    if not path.parent.is_dir():
        parser.error(f"--plot cannot write '{path}': there is no folder '{path.parent}'")


def _plot(path: Path, measured: list[tuple[str, _Results]]) -> bool:
    from torch_dipu._cli.replay_plot import draw

    panels = [
        (_printable(name), {str(setup): result["timeline"] for setup, result in results.items()})
        for name, results in measured
        if results
    ]
    try:
        if panels:
            draw(path, panels)
    except OSError as error:
        _complain(f"{path}: {error.strerror}")
        return False
    return bool(panels)
