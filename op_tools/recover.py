"""Makes the summary and the report of each process that was killed, crashed or is still running."""

import argparse
import csv
import mmap
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from op_tools._base.files import user_path
from op_tools._base.printing import say
from op_tools._base.settings import current_settings
from op_tools._results import csv_log, html_report, journal
from op_tools._results.unfinished import FOLDER, is_in_use
from op_tools._tools.time_measure import COLUMNS, LOG_NAME

_TOTALS = f"{journal.KIND}_pid*{journal.SUFFIX}"
_WAITING = f"{csv_log.WAITING_KIND}_pid*{csv_log.SUFFIX}"
_ID = COLUMNS.index("forward_id")


def _unfinished_files(path: Path) -> list[Path]:
    path = path.resolve()
    if not path.is_dir():
        return [path] if path.exists() and (path.match(_TOTALS) or path.match(_WAITING)) else []
    top = path.parent if path.name == FOLDER else path
    found = []
    for folder, inner, _ in os.walk(top):
        inner[:] = [name for name in inner if name != "op_capture_results"]  # It can be vast.
        if Path(folder).name == FOLDER:
            found += [*Path(folder).glob(_TOTALS), *Path(folder).glob(_WAITING)]
    return sorted(found)


def _write_report(path: Path) -> list[str]:
    is_running = is_in_use(path)
    run = journal.read(path)
    # A process that is running will write the usual name itself.
    name = path.stem.replace(journal.KIND, "report", 1) + ("_so_far" if is_running else "")
    report = path.parent.with_name(f"{name}.html")
    state = "still running" if is_running else "cut short"
    origin = html_report.Origin(run.command, run.pid, path.stat().st_mtime, state)
    html_report.write_html(str(report), run.results, origin)
    summaries = map(str, run.results.values())
    return [f"op_tools summary (pid {run.pid}, {state})", *summaries, f"{report} saved"]


def _whole_rows(path: Path) -> Iterator[list[str]]:
    """Without the header. It first takes a row that a kill has cut short off the file."""
    with path.open("r+b") as file:
        if os.fstat(file.fileno()).st_size:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                last = content.rfind(b"\r\n")
            file.truncate(last + 2 if last >= 0 else 0)
    with path.open(newline="", encoding="utf-8") as text:
        for row in csv.reader(text):
            if len(row) != len(COLUMNS):
                raise ValueError(f"{path} is damaged: a row has {len(row)} cells.")
            if tuple(row) != COLUMNS:
                yield row


def _add_waiting_rows(path: Path) -> list[str]:
    """Moves the calls whose backward never came into the log of times."""
    if is_in_use(path):
        return []
    tag = path.name.partition(".")[0].removeprefix(csv_log.WAITING_KIND)
    log = path.parent.parent / f"{LOG_NAME}{tag}.csv"
    rows = {row[_ID]: row for row in _whole_rows(path)}
    for row in _whole_rows(log) if log.exists() else ():
        rows.pop(row[_ID], None)
    if rows:
        log.parent.mkdir(exist_ok=True)
        with log.open("a", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([*([] if file.tell() else [COLUMNS]), *rows.values()])
    path.unlink()
    return [f"{log} saved"] if rows else []


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m op_tools.recover", description=__doc__)
    parser.add_argument(
        "paths",
        nargs="*",
        metavar="PATH",
        type=user_path,
        help="a folder with output directories in or below it, or one of their unfinished files "
        "(default: the output directory)",
    )
    try:
        paths = parser.parse_args().paths or [Path(current_settings().options.output_dir)]
    except ValueError as error:
        parser.error(str(error))
    files = [file for path in paths for file in _unfinished_files(path)]
    if not files and (missing := [str(path) for path in paths if not path.exists()]):
        parser.error(f"there is no {missing[0]}. Give the output directory of the run.")
    csv.field_size_limit(sys.maxsize)
    lines, status = [], 0
    for file in files:
        try:
            lines += _write_report(file) if file.match(_TOTALS) else _add_waiting_rows(file)
        except (OSError, ValueError, csv.Error) as error:  # The others are still worth having.
            print(f"op_tools: cannot recover {file}: {error}", file=sys.stderr)
            status = 1
    if not files:
        lines = ["Nothing is unfinished there. A process that exits writes its own report."]
    if lines:  # Last, since whatever ended the job may have ended the reader of its output too.
        say(*lines)
    return status


if __name__ == "__main__":
    sys.exit(main())
