"""The machine's cards as a monitor sees them: all of them, whatever CUDA_VISIBLE_DEVICES says.

A figure that a card lacks is None. So is one that cannot be read just now, with a warning, since a
program's logging must not end its training.
"""

import os
import warnings
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from torch_dipu import _C

Reading = _C.Reading
_Answer = TypeVar("_Answer")


class Process(NamedTuple):
    pid: int
    used_memory: int | None


class Memory(NamedTuple):
    total: int
    used: int


def _unless_failing(ask: Callable[[], _Answer]) -> _Answer | None:
    try:
        return ask()
    except RuntimeError as error:
        warnings.warn(f"dipu could not monitor the device. {error}", RuntimeWarning, stacklevel=1)
        return None


def read(card: int, reading: _C.Reading) -> int | None:
    return _unless_failing(lambda: _C.read_card(card, reading))


def describe(card: int) -> dict[str, str]:
    """Its name, uuid, bus_id and driver_version. Each but the name may be empty."""
    unknown = {"name": _C.vendor().name, "uuid": "", "bus_id": "", "driver_version": ""}
    return _unless_failing(lambda: _C.describe_card(card)) or unknown


def dipus_processes() -> dict[int, list[Process]]:
    """By card. A simulated device has as many cards as each process asks for."""
    found: dict[int, list[Process]] = {}
    for card, pid, used in _C.announced_memory():
        if os.path.exists(f"/proc/{pid}"):
            found.setdefault(card, []).append(Process(pid, used))
    return found


def processes(card: int) -> list[Process]:
    listed = _unless_failing(lambda: _C.card_processes(card))
    return dipus_processes().get(card, []) if listed is None else [Process(*row) for row in listed]


def memory(card: int) -> Memory:
    """A vendor may count only this process's memory, or none, so the processes' is the least."""
    total = read(card, Reading.TOTAL_MEMORY) or 0
    used = read(card, Reading.USED_MEMORY) or 0
    used = max(used, sum(each.used_memory or 0 for each in processes(card)))
    return Memory(total, min(used, total))
