from collections.abc import Callable
from typing import Any


class MultiTensorApply:
    """Calls a function of `amp_C`. dipu's have no use for the size of a chunk."""

    available = True

    def __init__(self, chunk_size: int) -> None:
        self.chunk_size = chunk_size

    def __call__(
        self, op: Callable[..., Any], noop_flag_buffer: Any, tensor_lists: Any, *args: Any
    ) -> Any:
        return op(self.chunk_size, noop_flag_buffer, tensor_lists, *args)
