"""A process's totals and findings on disk, from which its summary and report can be made.

The file has a JSON object on each line. After the header, a line is either a finding or one op's
counts under one tool, which are overwritten in place.
"""

import dataclasses
import json
import os
import shlex
import sys
import threading
from pathlib import Path
from typing import Any, NamedTuple

from op_tools._base.files import report_failure
from op_tools._results import Finding, OpResult, Results
from op_tools._results.unfinished import FOLDER, UnfinishedFile

FORMAT_VERSION = 1
KIND, SUFFIX = "totals", ".jsonl"
# Counts start at a multiple of their width. They then lie in one page, which a kill cannot tear.
_WIDTH = 128


def _line(content: dict[str, Any]) -> bytes:
    return json.dumps(content).encode() + b"\n"


def _counts(op: OpResult) -> bytes:
    figures = op.calls, op.backward_calls, op.unchecked, op.findings, op.forward_ms, op.backward_ms
    return (b"[%d, %d, %d, %d, %.6f, %.6f]" % figures).ljust(_WIDTH)


class Journal:
    """A write that fails gives a notice, and never stops the program."""

    def __init__(self, output_dir: str) -> None:
        self._lock = threading.RLock()
        self._offsets: dict[tuple[str, str], int] = {}
        self._file: UnfinishedFile | None = None
        header = {
            "format_version": FORMAT_VERSION,
            "command": shlex.join(sys.argv),
            "pid": os.getpid(),
        }
        try:
            self._file = UnfinishedFile(output_dir, KIND, SUFFIX, _line(header))
        except OSError as error:
            report_failure(os.path.join(output_dir, FOLDER), error)

    def save_counts(self, tool: str, op: OpResult) -> None:
        with self._lock:
            if not (file := self._file):
                return
            try:
                if offset := self._offsets.get((tool, op.name)):
                    os.pwrite(file.descriptor, _counts(op), offset)
                    return
                start = _line({"tool": tool, "op": op.name, "location": op.location})[:-2]
                start += b', "counts":'
                start += b" " * (-(file.size + len(start)) % _WIDTH)
                offset = file.size + len(start)
                file.append(start + _counts(op) + b"}\n")
                self._offsets[tool, op.name] = offset
            except OSError as error:
                report_failure(str(file.path), error)

    def save_finding(self, finding: Finding) -> None:
        fields = dataclasses.asdict(finding) | {"severity": str(finding.severity)}  # It may be inf.
        with self._lock:
            if file := self._file:
                try:
                    file.append(_line({"finding": fields}))
                except OSError as error:
                    report_failure(str(file.path), error)

    def remove(self) -> None:
        """It writes nothing from now on."""
        with self._lock:
            file, self._file = self._file, None
            if file:
                file.remove()

    def abandon(self) -> None:
        """For a forked child, which must leave its parent's file alone."""
        if self._file:
            self._file.close()


class SavedRun(NamedTuple):
    command: str
    pid: int
    results: dict[str, Results]


def read(path: Path) -> SavedRun:
    """Raises ValueError for a file that cannot be used."""
    lines = path.read_bytes().split(b"\n")[:-1]  # A kill may have cut the last one short.
    try:
        header, *entries = map(json.loads, lines)
        version = header["format_version"]
        if version == FORMAT_VERSION:
            return SavedRun(str(header["command"]), int(header["pid"]), _results_of(entries))
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"{path} is damaged, or does not hold totals ({error!r}).") from None
    raise ValueError(
        f"{path} has version {version} of the format of totals, and this op_tools reads version "
        f"{FORMAT_VERSION}. Use a newer one."
    )


def _results_of(entries: list[dict[str, Any]]) -> dict[str, Results]:
    results: dict[str, Results] = {}

    def op_in(fields: dict[str, Any]) -> OpResult:
        tool, name = str(fields["tool"]), str(fields["op"])
        ops = results.setdefault(tool, Results(tool))._ops
        return ops.setdefault(name, OpResult(name, str(fields["location"])))

    for fields in (entry["finding"] for entry in entries if "finding" in entry):
        op_in(fields)
        results[fields["tool"]]._add(Finding(**fields | {"severity": float(fields["severity"])}))
    for entry in (entry for entry in entries if "finding" not in entry):
        op = op_in(entry)
        op.calls, op.backward_calls, op.unchecked, findings = map(int, entry["counts"][:4])
        op.forward_ms, op.backward_ms = map(float, entry["counts"][4:])
        op.findings = max(op.findings, findings)
    return results
