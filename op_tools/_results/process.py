"""What all tools in a process share: totals, open logs, the count of steps, and the closing."""

import contextlib
import functools
import multiprocessing.util
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from torch.optim.optimizer import register_optimizer_step_post_hook

from op_tools._base.files import process_tag, report_failure
from op_tools._base.printing import forget_notices, say
from op_tools._base.settings import renew_settings
from op_tools._results import Finding, Results, html_report
from op_tools._results.csv_log import CsvLog
from op_tools._results.journal import Journal
from op_tools._results.unfinished import MARKS_VARIABLE

FINDINGS_STATUS = 3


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
    # From the first call that is handled, in that tool's output directory.
    journal: Journal | None = None
    lock: threading.RLock = field(default_factory=threading.RLock)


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
    html_report.write_html(os.path.expanduser(path), results())


def reset() -> None:
    """Completes the CSV files, then starts afresh: results, steps, limits and notices."""
    _finish_logs()
    _remove_journal()
    _forget(Process(is_open=process.is_open))
    _totals.clear()
    forget_notices()


def open_process() -> None:
    """Arranges for the closing. Every process that uses a tool calls it, forked ones included."""
    if not process.is_open:
        process.is_open = True
        _count_steps()
        _close_at_exit()


def use_folder(tool: str, output_dir: str) -> None:
    """Before a tool counts its first call there."""
    process.folders[tool] = output_dir
    with process.lock:
        process.journal = process.journal or Journal(output_dir)


def add_finding(finding: Finding) -> None:
    if totals_of(finding.tool)._add(finding) and process.journal:
        process.journal.save_finding(finding)


def save_progress(op_name: str, tools: Sequence[str]) -> None:
    """Puts on disk what these tools have learnt from a call, or from its backward."""
    for log in list(process.logs.values()):
        log.save()
    for tool in tools:
        totals = _totals.get(tool)  # There are none if `reset` came before a backward.
        if process.journal and totals and (op := totals._ops.get(op_name)):
            process.journal.save_counts(tool, op)


def mark(event: str) -> None:
    """Growing an empty file by a hole needs no free space, and outlasts a kill."""
    if event not in process.marks:
        process.marks.add(event)
        if folder := os.environ.get(MARKS_VARIABLE):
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


def _finish_logs() -> None:
    for log in list(process.logs.values()):
        log.finish()


def _remove_journal() -> None:
    if process.journal:
        process.journal.remove()


def _close() -> None:
    _finish_logs()
    # Under `dipu run`, launchers and data loaders have tools too, with nothing to say.
    shown = {
        tool: totals
        for tool, totals in _totals.items()
        if totals.calls or MARKS_VARIABLE not in os.environ
    }
    reported = [tool for tool, totals in shown.items() if html_report.has_content(totals)]
    lines = [str(totals) for totals in shown.values()]
    is_reported = True
    for folder in {process.folders[tool] for tool in reported}:
        path = os.path.join(folder, f"report_{process_tag()}.html")
        try:
            html_report.write_html(path, shown)
            lines.append(f"{path} saved")
        except OSError as error:
            report_failure(path, error)
            is_reported = False
    if is_reported:
        _remove_journal()
    if lines:
        say(f"op_tools summary (pid {os.getpid()})", *lines)


def _forget(fresh: Process) -> None:
    vars(process).update(vars(fresh))
    renew_settings()
    for totals in _totals.values():
        totals._clear()


def _start_afresh_in_child() -> None:
    for log in process.logs.values():
        log.abandon()
    if process.journal:
        process.journal.abandon()
    _forget(Process(step=process.step))


os.register_at_fork(after_in_child=_start_afresh_in_child)
# A fork server's child drops its exit hooks after it has imported the program.
multiprocessing.util.register_after_fork(process, _close_at_exit)
