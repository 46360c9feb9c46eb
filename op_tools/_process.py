"""What all tools in a process share: totals, open logs, the count of steps, and the closing."""

import contextlib
import functools
import multiprocessing.util
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from torch.optim.optimizer import register_optimizer_step_post_hook

from op_tools import _report
from op_tools._files import CsvLog, Row, process_tag, report_failure
from op_tools._printing import forget_notices, say
from op_tools._results import Results
from op_tools._settings import renew_settings

FINDINGS_STATUS = 3
# `dipu run --tool` names a folder here, to learn what any process of the program has seen.
_MARKS_VARIABLE = "_OP_TOOLS_MARKS"


@dataclass
class Process:
    is_open: bool = False
    step: int = 1
    captured_bytes: int = 0
    captured_calls: dict[str, int] = field(default_factory=dict)
    logs: dict[str, CsvLog] = field(default_factory=dict)
    # Each tool's latest output directory.
    folders: dict[str, str] = field(default_factory=dict)
    marks: set[str] = field(default_factory=set)
    # Rows that wait for a backward which may never come.
    waiting: dict[int, tuple[CsvLog, Row]] = field(default_factory=dict)


process = Process()
_totals: dict[str, Results] = {}


def totals_of(tool: str) -> Results:
    return _totals.get(tool) or _totals.setdefault(tool, Results(tool))


def results() -> dict[str, Results]:
    """The results of each tool that has run in this process, by its `apply_feature` name."""
    return dict(_totals)


def exit_status() -> int:
    """3 if any tool in this process has had a finding, and else 0."""
    return FINDINGS_STATUS if any(totals.findings for totals in _totals.values()) else 0


def write_report(path: str | os.PathLike[str]) -> None:
    """Writes the results so far as one HTML file. That also happens at exit."""
    _report.write_html(os.path.expanduser(path), results())


def reset() -> None:
    """Writes out what is buffered, then starts afresh: results, steps, limits and notices."""
    _write_out()
    _forget(Process(is_open=process.is_open))
    _totals.clear()
    forget_notices()


def open_process() -> None:
    """Arranges for the closing. Every process that uses a tool calls it, forked ones included."""
    if not process.is_open:
        process.is_open = True
        _count_steps()
        _close_at_exit()


def mark(event: str) -> None:
    """Growing an empty file by a hole needs no free space, and outlasts a kill."""
    if event not in process.marks:
        process.marks.add(event)
        if folder := os.environ.get(_MARKS_VARIABLE):
            with contextlib.suppress(FileNotFoundError):  # `dipu run` has already ended.
                os.truncate(os.path.join(folder, event), 1)


def csv_log(start_of_path: str, columns: Sequence[str], shown_columns: int) -> CsvLog:
    if start_of_path not in process.logs:
        path = f"{start_of_path}_{process_tag()}.csv"
        process.logs.setdefault(start_of_path, CsvLog(path, columns, shown_columns))
    return process.logs[start_of_path]


def flush_logs() -> None:
    for log in list(process.logs.values()):
        log.flush()


def _close_at_exit(*_: object) -> None:
    # Unlike `atexit`, this also runs in the children that `multiprocessing` forks.
    if process.is_open:
        multiprocessing.util.Finalize(None, _close, exitpriority=0)


@functools.cache
def _count_steps() -> None:
    def advance(*_: object) -> None:
        process.step += 1

    register_optimizer_step_post_hook(advance)


def _write_out() -> None:
    for key in list(process.waiting):
        if pending := process.waiting.pop(key, None):
            pending[0].rows.append(pending[1])
    flush_logs()


def _close() -> None:
    _write_out()
    # Under `dipu run`, launchers and data loaders have tools too, with nothing to say.
    shown = {
        tool: totals
        for tool, totals in _totals.items()
        if totals.calls or _MARKS_VARIABLE not in os.environ
    }
    reported = [tool for tool, totals in shown.items() if _report.has_content(totals)]
    lines = [str(totals) for totals in shown.values()]
    for folder in {process.folders[tool] for tool in reported}:
        path = os.path.join(folder, f"report_{process_tag()}.html")
        try:
            _report.write_html(path, shown)
            lines.append(f"{path} saved")
        except OSError as error:
            report_failure(path, error)
    if lines:
        say(f"op_tools summary (pid {os.getpid()})", *lines)


def _forget(fresh: Process) -> None:
    vars(process).update(vars(fresh))
    renew_settings()
    for totals in _totals.values():
        totals._clear()


os.register_at_fork(after_in_child=lambda: _forget(Process(step=process.step)))
# A fork server's child drops its exit hooks after it has imported the program.
multiprocessing.util.register_after_fork(process, _close_at_exit)
