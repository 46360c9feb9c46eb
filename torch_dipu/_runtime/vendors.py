"""Finds the vendors that are installed, and chooses one."""

import importlib.metadata
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torch_dipu import _C
from torch_dipu._boot.extension import load_extension
from torch_dipu._runtime import native_cuda
from torch_dipu._runtime.settings import setting

# Built-in vendors that are tried, in this order, when none is named. Others need DIPU_VENDOR.
_AUTOMATIC = ("ascend", "cuda", "host")


@dataclass
class Candidate:
    name: str
    locate: Callable[[], str]
    is_automatic: bool = True
    path: str | None = None
    reason: str = ""  # Why it was or was not chosen.
    is_noteworthy: bool = False  # It was passed over, though its hardware seems to be there.
    vendor: _C.Vendor | None = None  # Set on the chosen one.

    def try_to_load(self) -> None:
        try:
            self.path = self.locate()
            vendor = _C.Vendor(os.fsencode(self.path))
        except Exception as error:  # An entry point runs another package's code.
            self.reason, self.is_noteworthy = f"it does not load: {error}", True
            return
        is_present, self.is_noteworthy, self.reason = vendor.presence()
        if is_present and native_cuda.is_wanted(vendor):
            self.reason = native_cuda.driver_problem()
            is_present, self.is_noteworthy = not self.reason, bool(self.reason)
        self.vendor = vendor if is_present else None


@dataclass
class Selection:
    candidates: list[Candidate]
    chosen: Candidate | None = None
    failure: str = ""

    def summary(self) -> str:
        """One line: the choice, and any hardware that was passed over."""
        assert self.chosen is not None
        passed_over = [f"; not {c.name}: {c.reason}" for c in self.candidates if c.is_noteworthy]
        line = f"using vendor {self.chosen.name} ({self.chosen.reason})" + "".join(passed_over)
        return " ".join(line.split())


def _from_entry_point(entry: importlib.metadata.EntryPoint) -> Candidate:
    def locate() -> str:
        target = entry.load()
        return os.fspath(target() if callable(target) else target)

    return Candidate(entry.name, locate)


def _installed() -> list[Candidate]:
    entries = sorted(importlib.metadata.entry_points(group="dipu.vendors"), key=lambda e: e.name)
    libraries = (load_extension() / "vendors").glob("libdipu_*.so")
    built_in = {library.stem.removeprefix("libdipu_"): library for library in libraries}
    order = [name for name in _AUTOMATIC if name in built_in]
    order += sorted(built_in.keys() - order)
    return [_from_entry_point(entry) for entry in entries] + [
        Candidate(name, built_in[name].__fspath__, is_automatic=name in _AUTOMATIC)
        for name in order
    ]


def _find_named(request: str, candidates: list[Candidate]) -> Candidate | None:
    """Adds a candidate for a path."""
    named = next((c for c in candidates if c.name.lower() == request.lower()), None)
    path = Path(os.path.expanduser(request))
    if named is None and (os.sep in request or path.suffix == ".so"):
        named = Candidate(request, path.absolute().__fspath__)
        candidates.insert(0, named)
    return named


def library_of(request: str) -> str | None:
    """The path that a value of DIPU_VENDOR stands for. Does not load it."""
    named = _find_named(request, _installed())
    return named.locate() if named else None


def _select_named(request: str, candidates: list[Candidate]) -> Selection:
    named = _find_named(request, candidates)
    for candidate in candidates:
        candidate.reason = f"DIPU_VENDOR is {request}"
    if named is None:
        names = ", ".join(candidate.name for candidate in candidates)
        accepted = f"It takes one of {names}, or the path of a vendor's library."
        return Selection(candidates, failure=f"DIPU_VENDOR='{request}' is not valid. {accepted}")
    named.try_to_load()
    if named.vendor is None:
        advice = "Mend that, or unset DIPU_VENDOR to use the first vendor that is present."
        failure = f"DIPU_VENDOR='{request}' cannot be used: {named.reason}. {advice}"
        return Selection(candidates, failure=failure)
    named.name, named.reason = named.vendor.name, "named by DIPU_VENDOR"
    return Selection(candidates, named)


def _select_first_present(candidates: list[Candidate]) -> Selection:
    selection = Selection(candidates, failure="No vendor is present. Reinstall dipu.")
    for candidate in candidates:
        if not candidate.is_automatic:
            candidate.reason = "it is used only when DIPU_VENDOR names it"
        elif selection.chosen is not None:
            candidate.reason = f"{selection.chosen.name} comes first"
        else:
            candidate.try_to_load()
            if candidate.vendor is not None:
                candidate.reason = "the first that is present"
                selection = Selection(candidates, candidate)
    return selection


def select_vendor() -> Selection:
    """Loads only the libraries that it needs to decide, and starts no driver."""
    request = setting("DIPU_VENDOR")
    return _select_named(request, _installed()) if request else _select_first_present(_installed())
