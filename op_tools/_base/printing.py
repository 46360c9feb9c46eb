"""What goes to stdout."""

import reprlib
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from op_tools._base.describe import TENSOR_FIELDS, describe
from op_tools._base.trees import Kwargs, is_tensor, labelled

_said: set[str] = set()
_short = reprlib.Repr()
_short.maxlist = _short.maxtuple = 8
_short.maxother = _short.maxstring = 60


def say(*blocks: str) -> None:
    """Prints in one write, so that other threads' lines do not come between, and at once."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    text = "\n".join(blocks) + "\n"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


def say_once(line: str, topic: str | None = None) -> None:
    """Prints the first line that there is on a topic."""
    if (topic or line) not in _said:
        _said.add(topic or line)
        say(line)


def forget_notices() -> None:
    _said.clear()


def table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    cells = [list(columns), *([str(cell).replace("\n", " ") for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rule = "+" + "+".join("-" * (width + 2) for width in widths) + "+"
    head, *body = ("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)
    return "\n".join([rule, head, rule, *body, rule])


def argument_rows(
    name: str, args: Any, kwargs: Kwargs | None = None, suffix: str = ""
) -> list[list[Any]]:
    rows = []
    for label, value in labelled(args, kwargs):
        if is_tensor(value):
            cells = [*describe(value).values(), ""]
        else:
            cells = [*[""] * len(TENSOR_FIELDS), _short.repr(value)]
        rows.append([f"{name}{label}{suffix}", *cells])
    return rows


def argument_table(rows: list[list[Any]]) -> str:
    columns = ["name", *TENSOR_FIELDS, "value"]
    if any(row[-1] for row in rows):
        return table(columns, rows)
    return table(columns[:-1], [row[:-1] for row in rows])


def gradient_rows(name: str, outputs: Sequence[Any], inputs: Sequence[Any]) -> list[list[Any]]:
    return [
        *argument_rows(f"{name} grad_outputs", outputs),
        *argument_rows(f"{name} grad_inputs", inputs),
    ]
