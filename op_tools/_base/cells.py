"""The cells of the CSV files."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

from op_tools._base.describe import describe, geometry
from op_tools._base.trees import COMMON_TENSORS, Kwargs

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def text_cell(text: str) -> str:
    """A CSV cell that a spreadsheet shows as text.

    The `csv` module would take a third of time measure's whole budget, on its long cells.
    """
    if text.lstrip(" ").startswith(_FORMULA_STARTS):
        text = "'" + text
    if "," in text or '"' in text or "\n" in text or "\r" in text:
        return '"' + text.replace('"', '""') + '"'
    return text


def arguments_cell(args: Iterable[Any], kwargs: Kwargs | None = None) -> str:
    """`repr(describe_arguments(...))` as a CSV cell, fast enough to make for every call.

    A training loop repeats its tensors' geometry, and a caching allocator their addresses.
    """
    values = (*args, *kwargs.values()) if kwargs else args
    try:
        facts = [
            (_layout_of(value), value.stride(), value.data_ptr())
            if type(value) in COMMON_TENSORS
            else repr(describe(value))
            for value in values
        ]
    except RuntimeError:  # Some have no strides or no address.
        facts = [repr(describe(value)) for value in values]
    keywords = tuple(kwargs) if kwargs else ()
    key = (keywords, *facts)
    if (cell := _recent_cells.get(key)) is None:
        cell = _cell(keywords, facts)
        if len(_recent_cells) >= _CELLS_KEPT:
            _recent_cells.clear()
        if len(cell) <= _LONGEST_CELL_KEPT:
            _recent_cells[key] = cell
    return cell


_layout_of = operator.attrgetter("device", "dtype", "shape", "requires_grad")
_recent_cells: dict[tuple[Any, ...], str] = {}
_CELLS_KEPT, _LONGEST_CELL_KEPT = 2048, 1000


def _cell(keywords: tuple[str, ...], facts: list[Any]) -> str:
    texts = [
        fact if type(fact) is str else f"{_geometry_repr(*fact[:2])}, 'data_ptr': {fact[2]}}}"
        for fact in facts
    ]
    split = len(texts) - len(keywords)
    text = f"'args': [{', '.join(texts[:split])}]"
    if keywords:
        named = [f"{key!r}: {value}" for key, value in zip(keywords, texts[split:], strict=True)]
        text += f", 'kwargs': {{{', '.join(named)}}}"
    return text_cell(f"{{{text}}}")


@functools.lru_cache(maxsize=4096)
def _geometry_repr(layout: tuple[Any, Any, Any, bool], stride: tuple[int, ...]) -> str:
    return repr(geometry(*layout, stride)).removesuffix("}")
