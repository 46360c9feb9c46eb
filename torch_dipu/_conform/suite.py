"""The order of the checks: `dipu info`, the contract, the kernels and tilings, then a model."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch_dipu._conform.supervisor import FAILURES, Check, Result, Supervisor

_WORKER = (sys.executable, "-m", "torch_dipu", "conform", "--worker")
_INFO = Check("dipu.info", "dipu info", "dipu starts on the vendor, and can describe its devices.")
_MODEL = Check("model.train", "a model", "A transformer trains as it does on the CPU.")
_TILES = Check("formats.convert", "formats.convert", "Tiles are as docs/formats.md lays them out.")
_KERNEL_RULE = "A kernel gives what float64 gives, rounded once, or declines."
_FUSED_RULE = "A fused op's kernel gives what the op's default gives in float64, or declines."
_BASIC_RULE = "A basic kernel gives what dipu/basic_kernels.h says, or declines."
_MISSING = Check("basic_set.missing", "the basic set", "Each op's sample runs, or is refused.")
_MOST_RANKS = 4

# These always run, and nothing after them can work if one fails.
_FOUNDATIONS = (
    "table.loads",
    "table.present",
    "devices.count",
    "devices.info",
    "memory.round_trip",
)
# PyTorch needs these too.
_NEEDED_BY_OPS = ("dipu.info", "memory.unaligned_copy", "memory.blocks_apart", "kernels.list")
# They tell which checks of kernels and tilings there are.
_LISTS = {"kernels.list": ("kernels", "basic_set"), "formats.supports": ("formats",)}

# The ops are checked on the vendor itself, as the CUDA device, whatever the shell has set.
_FOR_OPS = {
    "DIPU_CUDA_NATIVE_KERNELS": "0",
    "DIPU_ON_FALLBACK": "SILENT",
    "DIPU_MOCK_CUDA": "",
    "DITORCH_DISABLE_MOCK": "",
    "DIPU_PYTHON_DEVICE_AS_CUDA": "",
    "DITORCH_SHOW_DEVICE_AS_CUDA": "",
    "DIPU_FORCE_FALLBACK_OPS_LIST": "",
    "DIPU_AUTOCOMPARE_OPS_LIST": "",
    "DIPU_DUMP_OP_ARGS": "",
    "DIPU_ALLOCATOR_TRACE": "",
}


class UsageError(Exception):
    """There is nothing to check."""


class Suite:
    def __init__(
        self,
        vendor: str | None,
        only: Sequence[str],
        timeout: float,
        on_result: Callable[[Result, int], None],
    ) -> None:
        """`on_result` also gets the number of checks, or 0 if the run ends before that is known."""
        self.only = only
        self.supervisor = Supervisor(timeout)
        self.results: list[Result] = []
        self.info: dict[str, Any] | None = None
        self.library: str | None = None
        self.passed_over = ""  # The vendors that dipu could not use instead, and why.
        self.error: str | None = None
        self.started = time.monotonic()
        self._on_result = on_result
        self._planned: set[str] = set()
        self._total = 0  # Known once the vendor has listed its kernels and tilings.
        self._shown = 0
        # Unbuffered, what a vendor prints outlives a crash.
        self._environment = {**os.environ, "DIPU_AUTOLOAD": "", "PYTHONUNBUFFERED": "1"}
        if vendor:
            self._environment["DIPU_VENDOR"] = vendor

    @property
    def has_passed(self) -> bool:
        return not self.error and not any(each.status in FAILURES for each in self.results)

    def run(self) -> None:
        try:
            self.check_contract(self._survey(), str(self.library))
            self._check_ops()
        finally:
            self._show()
        for name in self.only:
            if self.has_passed and not any(_is_in(each, name) for each in self._planned):
                raise UsageError(
                    f"This vendor has no check named {name}. --only takes the names that a full "
                    "run prints, or their first parts, such as memory."
                )

    def _fact(self, name: str) -> Any:
        """Facts are JSON, which keeps any path as it is. None if no process has told this one."""
        facts = self.supervisor.notes("fact")
        return next((json.loads(text) for each, text in facts if each == name), None)

    def _survey(self) -> Path:
        """Finds the vendor as `import torch_dipu` would. Returns the contract's program."""
        (result,) = self.supervisor.run(_WORKER, self._environment, [_INFO])
        self.info = self._fact("info")
        self.library = self._fact("library")
        if self.library is None or result.status == "absent":
            has_died = result.status in ("crashed", "hung")
            advice = ". Name one VENDOR to find the cause." if has_died else ""
            raise UsageError(f"There is no vendor to check: {result.detail}{advice}")
        choice = (each for each in self.supervisor.output if each.startswith("dipu: using vendor"))
        self.passed_over = next(choice, "").partition("; not ")[2]
        if self.passed_over:
            result = replace(result, detail=f"{result.detail}; not {self.passed_over}")
        self._planned.add(result.name)
        self.results.append(result)
        return Path(self._fact("built"), "bin", "dipu_contract")

    def check_contract(self, program: Path, library: str) -> None:
        # Vendors whose devices are a setting get two, so that there are peers and ranks.
        environment = {"DIPU_DEVICE_COUNT": "2", **self._environment}
        rows = [
            line.split("\t") for line in subprocess.check_output([program], text=True).splitlines()
        ]
        rows = [row for row in rows if row[0] in _FOUNDATIONS or self._is_wanted(row[0])]
        self._planned.update(name for name, *_ in rows)
        # The checks of one process go first, and count the devices.
        rows.sort(key=lambda row: row[-1] != "one")
        for kind, group in itertools.groupby(rows, key=lambda row: row[-1]):
            devices = self._fact("devices") or 1
            team = _MOST_RANKS if devices >= _MOST_RANKS else min(devices, 2)
            ranks = {"one": 1, "two": 2, "one per device": team}[kind]
            checks = [Check(*row[:-1]) for row in group]
            self._run([str(program), library], environment, checks, _FOUNDATIONS, ranks)

    def _kernels(self) -> dict[str, list[str]]:
        kernels: dict[str, list[str]] = {}
        for schema, takes, refusal in self.supervisor.notes("kernel"):
            name = "kernels." + schema.partition("(")[0].strip().removeprefix("aten::")
            # No basic kernel has results.
            is_fused = "Tensor" in schema.partition("->")[2] or name == "kernels.dipu::delay"
            name = name.replace(".dipu::", ".fused." if is_fused else ".basic.")
            if name not in kernels or kernels[name][-1]:  # A flat kernel shares its op's check.
                kernels[name] = [schema, takes, refusal]
        return kernels

    def _checks_of_ops(self) -> list[Check]:
        checks = [_check_of_kernel(name) for name in self._kernels()]
        checks += [_TILES, _MODEL] if self.supervisor.notes("format") else [_MODEL]
        checks.append(_MISSING)
        return [check for check in checks if self._is_wanted(check.name)]

    def _check_ops(self) -> None:
        kernels, tilings = self._kernels(), self.supervisor.notes("format")
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as offers:
            has_streams = bool(self._fact("has_streams"))
            json.dump({"kernels": kernels, "formats": tilings, "has_streams": has_streams}, offers)
            offers.flush()
            environment = self._environment | _FOR_OPS | {"_DIPU_CONFORM_OFFERS": offers.name}
            self._run(_WORKER, environment, self._checks_of_ops(), _FOUNDATIONS + _NEEDED_BY_OPS)

    def _is_wanted(self, name: str) -> bool:
        if any(_is_in(each, group) for each in self.only for group in _LISTS.get(name, ())):
            return True
        return not self.only or any(_is_in(name, each) for each in self.only)

    def _run(
        self,
        command: Sequence[str],
        environment: dict[str, str],
        checks: list[Check],
        needs: Iterable[str],
        ranks: int = 1,
    ) -> None:
        def obstacle() -> str | None:
            failed = (each.name for each in self.results if each.status in FAILURES)
            return next((name for name in failed if name in needs), None)

        with closing(self.supervisor.run(command, environment, checks, ranks)) as results:
            for check in checks:
                failed = obstacle()
                blocked = Result.of(check, "untested", f"{failed} failed")
                self._add(blocked if failed else next(results))
            if not obstacle():
                next(results, None)  # Lets the last process end by itself.

    def _add(self, result: Result) -> None:
        """The first few results wait for the vendor's lists, so that all have the same total."""
        self.results.append(result)
        if self._planned & _LISTS.keys() <= {each.name for each in self.results}:
            self._planned.update(check.name for check in self._checks_of_ops())
            self._total = len(self._planned)
            self._show()

    def _show(self) -> None:
        for result in self.results[self._shown :]:
            self._shown += 1
            self._on_result(result, self._total)


def _check_of_kernel(name: str) -> Check:
    if name.startswith("kernels.basic."):
        return Check(name, name.replace("kernels.basic.", "dipu::"), _BASIC_RULE)
    if name.startswith("kernels.fused."):
        return Check(name, name.replace("kernels.fused.", "dipu::"), _FUSED_RULE)
    return Check(name, name.partition(".")[2], _KERNEL_RULE)


def _is_in(name: str, group: str) -> bool:
    return f"{name.lower()}.".startswith(f"{group.lower()}.")
