"""`dipu smi`: the machine's cards, their load and memory, and the processes that use them."""

import argparse
import json
import math
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_FORMAT_VERSION = 1
# A key of the JSON for each of the vendor's readings.
_READINGS = {
    "busy_percent": "BUSY",
    "memory_busy_percent": "MEMORY_BUSY",
    "temperature_celsius": "TEMPERATURE",
    "power_milliwatts": "POWER",
    "power_limit_milliwatts": "POWER_LIMIT",
    "clock_megahertz": "CLOCK",
}


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("smi", help="show the devices' load, memory and processes")
    parser.add_argument("--json", action="store_true", help="print one JSON object on each line")
    parser.add_argument(
        "-l", "--loop", type=_seconds, metavar="SECONDS", help="show it again until Ctrl-C"
    )
    parser.set_defaults(command=_smi)


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(seconds := float(text)) and 0 < seconds < 1e9:
            return seconds
    raise argparse.ArgumentTypeError(f"'{text}' is not a number of seconds above 0")


def _smi(options: argparse.Namespace) -> int:
    try:
        _start()
        while True:
            report = _gather()
            print(json.dumps(report) if options.json else "\n".join(_lines(report)), flush=True)
            if options.loop is None:
                return 0
            time.sleep(options.loop)
            print(end="" if options.json else "\n")
    except (ImportError, RuntimeError, ValueError) as error:
        print(f"dipu: {error}", file=sys.stderr)
        return 1


def _start() -> None:
    from torch_dipu._boot.extension import load_extension

    load_extension()

    from torch_dipu._startup import start

    start()


def _gather() -> dict[str, Any]:
    from torch_dipu import _C
    from torch_dipu._runtime import cards

    count = _C.card_count()
    in_use = cards.dipus_processes() | {card: cards.processes(card) for card in range(count)}
    described = []
    for card in range(count):
        facts, memory = cards.describe(card), cards.memory(card)
        described.append(
            {"index": card, **{key: facts[key] for key in ("name", "bus_id", "driver_version")}}
            | {"total_memory": memory.total, "used_memory": memory.used}
            | {
                key: cards.read(card, getattr(cards.Reading, name))
                for key, name in _READINGS.items()
            }
        )
    return {
        "format_version": _FORMAT_VERSION,
        "vendor": _C.vendor().name,
        "cards": described,
        "processes": [
            {"card": card, "pid": pid, "used_memory": used, **_about_process(pid)}
            for card in sorted(in_use)
            for pid, used in in_use[card]
        ],
    }


def _about_process(pid: int) -> dict[str, str | None]:
    import psutil

    try:
        facts = psutil.Process(pid).as_dict(["username", "cmdline"])
    except psutil.NoSuchProcess:  # A driver's ids are those outside any container.
        return {"user": None, "command": None}
    return {"user": facts["username"], "command": " ".join(facts["cmdline"] or []) or None}


def _shown(value: int | None, unit: str, divisor: int = 1) -> str:
    return "-" if value is None else f"{value / divisor:.0f}{unit}"


def _printable(text: str | None, longest: int) -> str:
    """Another user's command line must not reach the terminal as control codes."""
    text = "".join(each if each.isprintable() else "?" for each in text or "-")
    return text if len(text) <= longest else text[: longest - 3] + "..."


def _table(*rows: list[str]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _lines(report: dict[str, Any]) -> Iterator[str]:
    cards = [
        [
            str(card["index"]),
            _printable(card["name"], 48),
            f"{_shown(card['used_memory'], '', 2**20)} / "
            + _shown(card["total_memory"], " MiB", 2**20),
            _shown(card["busy_percent"], "%"),
            _shown(card["temperature_celsius"], " C"),
            _shown(card["power_milliwatts"], " W", 1000),
            _shown(card["clock_megahertz"], " MHz"),
        ]
        for card in report["cards"]
    ]
    yield from _table(["Card", "Name", "Memory", "Busy", "Temperature", "Power", "Clock"], *cards)
    processes = [
        [
            str(process["card"]),
            str(process["pid"]),
            _printable(process["user"], 16),
            _shown(process["used_memory"], " MiB", 2**20),
            _printable(process["command"], 70),
        ]
        for process in report["processes"]
    ]
    yield ""
    if processes:
        yield from _table(["Card", "Process", "User", "Memory", "Command"], *processes)
    else:
        yield "No process uses a card."
