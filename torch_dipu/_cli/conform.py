"""`dipu conform`: holds a vendor to vendor.h, and its kernels to the CPU."""

import argparse
import functools
import json
import math
import signal
import subprocess
import sys
from typing import Any

from torch_dipu._conform import report
from torch_dipu._conform.suite import Suite, UsageError


class _Stopped(BaseException):
    """Like KeyboardInterrupt, for SIGTERM."""


def _stop(*_: object) -> None:
    raise _Stopped


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "conform",
        help="check a vendor, and say what to implement next",
        description="Check a vendor against vendor.h, and its kernels against the CPU. Exits with "
        "1 if a check fails.",
    )
    parser.add_argument(
        "vendor", metavar="VENDOR", nargs="?", help="a name or a library (default: dipu's choice)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object at the end")
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="NAME[,NAME]",
        help="run only these groups or checks, such as streams or kernels.add",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=120,
        metavar="SECONDS",
        help="the time without progress that counts as a hang (default: 120)",
    )
    parser.add_argument("--worker", nargs="+", help=argparse.SUPPRESS)
    parser.set_defaults(command=functools.partial(_conform, parser))


def _conform(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    if options.worker:
        from torch_dipu._cli.conform_worker import work

        return work(options.worker)
    if not 0 < options.timeout < math.inf:
        parser.error("--timeout takes a number of seconds above 0")
    signal.signal(signal.SIGTERM, _stop)  # As from a CI job's time limit, which wants the report.
    only = [name.strip() for names in options.only for name in names.split(",") if name.strip()]
    progress = report.Progress(sys.stderr if options.json else sys.stdout)
    suite = Suite(options.vendor, only, options.timeout, progress.show)
    try:
        suite.run()
        status = int(not suite.has_passed)
    except UsageError as error:
        suite.error, status = str(error), 2
    except (OSError, subprocess.SubprocessError) as error:
        suite.error, status = f"The checks cannot run: {error}", 2
    except KeyboardInterrupt:
        suite.error, status = "It was interrupted.", 128 + signal.SIGINT
    except _Stopped:
        suite.error, status = "It was terminated.", 128 + signal.SIGTERM
    _conclude(suite, progress, options.json)
    return status


def _conclude(suite: Suite, progress: report.Progress, as_json: bool) -> None:
    findings = report.findings_of(suite)
    if as_json:
        print(json.dumps(findings, indent=2))
    if suite.results:
        progress.write("\n".join(report.conclusion(findings, suite.passed_over)))
    if suite.error:
        print(f"dipu: {suite.error}", file=sys.stderr)
