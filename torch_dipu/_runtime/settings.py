"""The settings that the core has parsed. Its table is the only list of them."""

from typing import Any

from torch_dipu import _C


def setting(name: str) -> Any:
    """The value in force, or None for one that is unset and chosen at run time."""
    return next(row["value"] for row in _C.settings() if row["name"] == name)
