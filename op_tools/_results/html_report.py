"""The HTML report: one file, with no script and nothing to fetch."""

import os
import shlex
import sys
import time
from collections.abc import Mapping
from importlib import resources
from typing import NamedTuple

from op_tools._base.files import write_whole
from op_tools._results import Results

FORMAT_VERSION = 1


class Origin(NamedTuple):
    """The process whose results these are."""

    command: str
    pid: int
    time: float  # Up to which the results go.
    state: str = ""  # Why they are not all that there would have been.


def has_content(results: Results) -> bool:
    """A clean overflow check, like the tools that only print, leaves no file."""
    keeps_files = results.tool in ("autocompare", "measure_op_time")
    return bool(results.findings) or (keeps_files and results.calls > 0)


def write_html(path: str, results: Mapping[str, Results], origin: Origin | None = None) -> None:
    """By default they are this process's, until now."""
    import jinja2  # Most programs never need it, and it is slow to import.

    origin = origin or Origin(shlex.join(sys.argv), os.getpid(), time.time())
    source = resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.from_string(source).render(
        version=FORMAT_VERSION,
        command=origin.command,
        pid=origin.pid,
        written=time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(origin.time)),
        state=origin.state,
        results=results,
    )
    write_whole(path, page.encode(errors="backslashreplace"))
