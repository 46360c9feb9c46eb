"""NVTX's calls. Their ranges go to torch.profiler, if it is running when they end."""

import itertools
import threading
import time

from torch_dipu import _C

_Range = tuple[bytes, int]  # A name and a start.


def _starting_now(message: str) -> _Range:
    # Kineto calls any name "unknown" that is not ASCII.
    return str.encode(message, "ascii", "xmlcharrefreplace"), time.time_ns()


class _Markers(threading.local):
    def __init__(self) -> None:
        self._nested: list[_Range] = []

    def rangePushA(self, message: str) -> int:
        self._nested.append(_starting_now(message))
        return len(self._nested) - 1

    def rangePop(self) -> int:
        """The depth of the range that ended, or -1 if none was open."""
        if not self._nested:
            return -1
        _C.report_range(*self._nested.pop())
        return len(self._nested)

    def rangeStartA(self, message: str) -> int:
        range_id = next(_range_ids)
        _started[range_id] = _starting_now(message)
        return range_id

    def rangeEnd(self, range_id: int) -> None:
        if (ended := _started.pop(range_id, None)) is not None:
            _C.report_range(*ended)

    def markA(self, message: str) -> None:
        _C.report_range(*_starting_now(message))

    # CUDA's start and end when a stream gets to them. These do so at once.
    def deviceRangeStart(self, message: str, stream: int = 0) -> int:
        return self.rangeStartA(message)

    def deviceRangeEnd(self, range_id: int, stream: int = 0) -> None:
        self.rangeEnd(range_id)


# Any thread may end one of these.
_started: dict[int, _Range] = {}
_range_ids = itertools.count(1)

markers = _Markers()
