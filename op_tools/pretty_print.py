"""Tables of arguments, under ditorch's names."""

from collections.abc import Iterable, Mapping
from typing import Any

from prettytable import PrettyTable

__all__ = ["dict_data_list_to_table", "packect_data_to_dict_list"]


def dict_data_list_to_table(data_dict_list: Iterable[Mapping[str, Any]]) -> PrettyTable:
    """A row for each dict, and a column for each key that any of them has."""
    rows = list(data_dict_list)
    if strays := [row for row in rows if not isinstance(row, Mapping)]:
        raise TypeError(f"Each row must be a dict, and one is {type(strays[0]).__name__}.")
    columns = list(dict.fromkeys(key for row in rows for key in row))
    table = PrettyTable(columns)
    for row in rows:
        table.add_row([row.get(column, "") for column in columns])
    return table


def packect_data_to_dict_list(op_name: str, inputs_dict: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Rows for the arguments that `serialize_args_to_dict` has described."""
    args = inputs_dict.get("args", ())
    named: list[tuple[str, Any]] = []
    for index, value in enumerate(args):
        if isinstance(value, list | tuple):
            named += [(f" [{index}][{inner}]", item) for inner, item in enumerate(value)]
        else:
            named.append((f"[{index}]" if len(args) > 1 else "", value))
    named += [(f" {key}", value) for key, value in inputs_dict.get("kwargs", {}).items()]
    return [
        {"name": op_name + label} | (value if isinstance(value, dict) else {"value": value})
        for label, value in named
    ]
