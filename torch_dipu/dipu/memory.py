"""The device's memory."""

from torch_dipu import _C
from torch_dipu._identity import unless_mocked


@unless_mocked
def empty_cache() -> None:
    _C.empty_cache()
