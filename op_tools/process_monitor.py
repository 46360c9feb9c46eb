"""Logs the CPU, memory and device use of a process, until that or this one ends."""

import argparse
import contextlib
import csv
import io
import math
import os
import shutil
import subprocess
import sys
import time
from time import sleep
from typing import NamedTuple

import psutil

from op_tools._base.cells import text_cell
from op_tools._base.files import append_whole, folder_name, timestamp, write_whole
from op_tools._base.printing import say, table
from op_tools._base.settings import current_settings

_Sample = dict[str, str]
_COMMAND_SECONDS = 30


class _Vendor(NamedTuple):
    name: str
    listing: str  # Prints a table with a line for each process on each card.
    usage: str  # For a card, prints lines of `name : value`.
    usage_word: str  # In those that matter.


_VENDORS = (
    _Vendor("ascend", "npu-smi info", "npu-smi info -t usages -i {}", ""),
    _Vendor("camb", "cnmon", "cnmon info --card {} --bandwidth --util --memory", "MLU"),
)
_PID_AT, _MEMORY_AT = 2, 4  # Among the words of either listing's lines, with the bars left out.


def _lines_of(command: list[str]) -> list[str]:
    """Nothing, if the vendor's tool fails. The CPU's figures are still worth having."""
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_COMMAND_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return []
    return result.stdout.splitlines()


def _device_sample(vendor: _Vendor, pid: int) -> _Sample:
    rows = [line.replace("|", " ").split() for line in _lines_of(vendor.listing.split())]
    ours = [r for r in rows if len(r) > _MEMORY_AT and r[_PID_AT] == str(pid)]
    cards = list(dict.fromkeys(row[0] for row in ours if row[0].isdecimal()))
    sample = {
        "device_memusage(MB)": " ".join(row[_MEMORY_AT] for row in ours),
        "device_cards": " ".join(cards),
    }
    for card in cards:
        for line in _lines_of(vendor.usage.format(card).split()):
            name, colon, value = map(str.strip, line.partition(":"))
            if colon and vendor.usage_word in line:
                sample[f"{card}_{name}" if len(cards) > 1 else name] = value
    return sample


def _cpu_sample(process: psutil.Process) -> _Sample:
    now = time.time()
    return {
        "runningtime(Seconds)": f"{now - process.create_time():.7f}",
        "time_str": time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(now)),
        "time(Seconds)": str(now),
        "cpu_percent(%)": str(process.cpu_percent()),
        "rss(MB)": str(process.memory_info().rss >> 20),
    }


class _Log:
    """A CSV file that has each sample at once. A process gains columns when it opens a card."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._columns: list[str] = []

    def add(self, sample: _Sample) -> None:
        if new := [name for name in sample if name not in self._columns]:
            self._widen(new)
        row = ",".join(text_cell(sample.get(name, "")) for name in self._columns)
        with open(self.path, "ab", buffering=0) as file:
            append_whole(file.fileno(), f"{row}\r\n".encode())

    def _widen(self, new: list[str]) -> None:
        rows = []
        if self._columns:
            with open(self.path, newline="", encoding="utf-8") as file:
                rows = list(csv.reader(file))[1:]
        self._columns += new
        text = io.StringIO(newline="")
        text.write(",".join(map(text_cell, self._columns)) + "\r\n")
        csv.writer(text).writerows(row + [""] * len(new) for row in rows)
        write_whole(self.path, text.getvalue().encode())


def _monitor(process: psutil.Process, interval: float) -> None:
    options = current_settings().options
    vendor = next((each for each in _VENDORS if shutil.which(each.listing.split()[0])), None)
    words = vendor.name if vendor else "", f"pid{process.pid}", os.environ.get("label", "")  # noqa: SIM112
    name = folder_name("_".join(["process_monitor_result", *words, timestamp()]))
    log = _Log(os.path.join(options.output_dir, "process_monitor_result", f"{name}.csv"))
    say(f"Logging to {log.path}")
    process.cpu_percent()  # Each call gives the use since the one before.
    while True:
        sleep(interval)
        if not process.is_running() or process.status() == psutil.STATUS_ZOMBIE:
            return
        sample = _cpu_sample(process) | (_device_sample(vendor, process.pid) if vendor else {})
        log.add(sample)
        if not options.quiet:
            say(table(("key", "value"), sample.items()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pid", type=int, help="the process (default: this one)")
    parser.add_argument("--interval", type=float, default=1, help="in seconds (default: 1)")
    options = parser.parse_args()
    if not 0 <= options.interval < math.inf:
        parser.error("--interval takes a number of seconds, such as 0.5")
    try:
        process = psutil.Process(options.pid)
        with contextlib.suppress(psutil.NoSuchProcess, KeyboardInterrupt):
            _monitor(process, options.interval)
    except (psutil.Error, OSError, ValueError) as error:
        parser.error(str(error))
    return 0


if __name__ == "__main__":
    sys.exit(main())
