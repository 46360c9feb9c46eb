"""Runs checks in other processes, so that a crash or a hang costs one check and names it.

The processes write lines of tab-separated fields to the descriptor in _DIPU_CONFORM_EVENTS:

    begin CHECK
    doing TEXT                      Progress, and what to show after a crash.
    passed|absent|untested DETAIL
    wrong DETAIL FUNCTION RULE      An empty field stands for the check's own.
    differs DETAIL FUNCTION RULE    Wrong, but the process can go on.
    blocked DETAIL                  Untested, and the process has ended.
    spent DETAIL                    Passed, but the process cannot go on.
    exiting                         Passed, if the process now ends with status 0.

Any other line is a note for the caller. dipu/conform/supervisor.h is the other side.
"""

import contextlib
import os
import select
import signal
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

FAILURES = ("wrong", "crashed", "hung")

_LAST_WORDS = {"wrong": "wrong", "blocked": "untested", "spent": "passed"}
_BOARD_BYTES = 16384
_SLOTS, _SLOT_BYTES = 64, 64
_START_SECONDS = 600  # For imports, which are no fault of the vendor's.
_POLL_SECONDS = 0.05
_OUTPUT_BYTES = 16384


@dataclass(frozen=True)
class Check:
    name: str
    function: str
    rule: str


@dataclass(frozen=True)
class Result:
    name: str
    status: str  # passed, absent, untested, or one of FAILURES.
    function: str
    rule: str
    detail: str = ""

    @classmethod
    def of(cls, check: Check, status: str, detail: str, *blamed: str) -> "Result":
        function, rule = (*blamed, "", "")[:2]
        return cls(check.name, status, function or check.function, rule or check.rule, detail)


class _Processes(contextlib.ExitStack):
    """The ranks of one attempt, which end with it."""

    def start(self, command: Sequence[str], environment: Mapping[str, str], ranks: int) -> None:
        self._board = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._output = self.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        self._board.truncate(_BOARD_BYTES)
        self._events, far_end = os.pipe()
        self.callback(os.close, self._events)
        self.callback(os.close, far_end)
        self._pending = b""
        self._ranks: list[subprocess.Popen[bytes]] = []
        self.callback(self._kill)
        for rank in range(ranks):
            numbers = {
                "EVENTS": far_end,
                "BOARD": self._board.fileno(),
                "RANK": rank,
                "RANKS": ranks,
            }
            process = subprocess.Popen(
                command,
                env={**environment, **{f"_DIPU_CONFORM_{k}": str(v) for k, v in numbers.items()}},
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=(far_end, self._board.fileno()),
                start_new_session=True,
            )
            self._ranks.append(process)

    def _kill(self) -> None:
        for process in self._ranks:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):  # It may be stuck in a driver.
                process.wait(10)

    def _ending(self) -> str | None:
        statuses = [process.poll() for process in self._ranks]
        if None in statuses and not any(statuses):
            return None
        status = next(filter(None, statuses), 0)
        how = (
            f"with status {status}" if status >= 0 else f"by a signal: {signal.strsignal(-status)}"
        )
        return f"the process ended {how}"

    def have_succeeded(self) -> bool:
        return all(process.poll() == 0 for process in self._ranks)

    def next_event(self, seconds: float) -> list[str]:
        """The next line's fields, or else `crashed` or `hung` and what happened."""
        deadline = time.monotonic() + seconds
        while b"\n" not in self._pending:
            ending = self._ending()  # Before the read, so that no last line is missed.
            if select.select([self._events], [], [], 0 if ending else _POLL_SECONDS)[0]:
                self._pending += os.read(self._events, 65536)
            elif ending:
                return ["crashed", ending]
            elif time.monotonic() > deadline:
                return ["hung", f"it made no progress for {seconds:g} s"]
        line, _, self._pending = self._pending.partition(b"\n")
        return line.decode(errors="replace").split("\t")

    def functions_in_progress(self) -> list[str]:
        slots = (
            os.pread(self._board.fileno(), _SLOT_BYTES, i * _SLOT_BYTES) for i in range(_SLOTS)
        )
        return sorted({slot.partition(b"\0")[0].decode(errors="replace") for slot in slots} - {""})

    def output(self) -> list[str]:
        """The last lines that the processes printed."""
        size = os.fstat(self._output.fileno()).st_size
        text = os.pread(self._output.fileno(), _OUTPUT_BYTES, max(0, size - _OUTPUT_BYTES))
        return [line for line in text.decode(errors="replace").splitlines() if line.strip()]


class Supervisor:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._hung: set[str] = set()
        self._notes: list[list[str]] = []
        self.output: dict[str, None] = {}  # Each distinct line that was printed, in order.

    def notes(self, kind: str) -> list[list[str]]:
        return [fields for each, *fields in self._notes if each == kind]

    def run(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        checks: Iterable[Check],
        ranks: int = 1,
    ) -> Generator[Result, None, None]:
        """One result for each check. `command` is given the names of those that remain."""
        waiting = deque(checks)
        while waiting:
            variables = {**environment, "_DIPU_CONFORM_HUNG": ",".join(self._hung)}
            with _Processes() as processes:
                processes.start([*command, *(check.name for check in waiting)], variables, ranks)
                try:
                    yield from self._follow(processes, waiting)
                finally:
                    self.output.update(dict.fromkeys(processes.output()))

    def _follow(self, processes: _Processes, waiting: deque[Check]) -> Iterator[Result]:
        """Returns at a failure after which the vendor's state cannot be trusted."""
        has_begun, doing = False, ""
        while waiting:
            kind, *fields = processes.next_event(self._timeout if has_begun else _START_SECONDS)
            if kind == "begin":
                has_begun, doing = True, ""
            elif kind == "doing":
                doing = fields[0]
            elif kind == "exiting":
                doing = "exiting"
            elif kind == "crashed" and doing == "exiting" and processes.have_succeeded():
                yield Result.of(waiting.popleft(), "passed", "")
                return
            elif kind in ("passed", "absent", "untested", "differs"):
                yield Result.of(waiting.popleft(), kind.replace("differs", "wrong"), *fields)
            elif kind in _LAST_WORDS:
                yield Result.of(waiting.popleft(), _LAST_WORDS[kind], *fields)
                return
            elif kind in FAILURES:
                functions = processes.functions_in_progress()
                self._hung.update(functions if kind == "hung" else ())
                detail = fields[0] + (f" while {doing}" if doing else "")
                if last := [line for line in processes.output()[-1:] if line not in self.output]:
                    detail += f". Its last output: {last[0]}"
                yield Result.of(waiting.popleft(), kind, detail, " or ".join(functions))
                while waiting and not has_begun:
                    yield Result.of(waiting.popleft(), "untested", "its process does not start")
                return
            else:
                self._notes.append([kind, *fields])
        processes.next_event(self._timeout)  # Lets the vendor finalise.
