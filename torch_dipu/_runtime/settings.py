"""The settings that the core has parsed: its own, and those of the vendors that are loaded."""

from typing import Any

from torch_dipu import _C


def setting(name: str) -> Any:
    """The value in force, or None for one that is unset and chosen at run time."""
    return _C.setting(name)
