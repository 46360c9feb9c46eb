"""NVTX's calls. With no profiler to receive them, they only keep their counts."""

import itertools
import threading


class _Markers(threading.local):
    _range_ids = itertools.count(1)
    _depth = 0

    def rangePushA(self, message: str) -> int:
        self._depth += 1
        return self._depth - 1

    def rangePop(self) -> int:
        """The depth of the range that ended, or -1 if none was open."""
        if self._depth == 0:
            return -1
        self._depth -= 1
        return self._depth

    def rangeStartA(self, message: str) -> int:
        return next(self._range_ids)

    def rangeEnd(self, range_id: int) -> None:
        pass

    def markA(self, message: str) -> None:
        pass


markers = _Markers()
