"""What the allocators' settings ask for when the process starts and when it ends."""

import atexit
import collections
import sys
import warnings
from typing import Any

from torch_dipu import _C
from torch_dipu._runtime import memory_history
from torch_dipu._runtime.settings import setting

_MOST_LISTED = 20
_DEEPEST_STACK = 8


def start() -> None:
    """Raises ValueError for a setting that is not valid."""
    for warning in _C.check_allocator_settings():
        warnings.warn(warning, stacklevel=4)
    # Exit hooks run last to first. Stacks cannot be taken while Python is shutting down.
    atexit.register(_C.record_history)
    if setting("DIPU_ALLOCATOR_TRACE"):
        atexit.register(_C.finish_traces)
    if setting("DIPU_MEM_CHECK"):
        atexit.register(_list_live_blocks)
        if setting("DIPU_MEM_CHECK_ENABLE_BACKTRACE"):
            memory_history.record("state", "state", "python", 1, False, False, False, [], True)


def _list_live_blocks() -> None:
    for device, segments, _ in _C.memory_snapshot(False):
        blocks = [b for s in segments for b in s["blocks"] if b["state"] == "active_allocated"]
        name = "pinned memory" if device is None else f"cuda:{device}"
        total = _C.format_bytes(sum(block["requested_size"] for block in blocks))
        lines = [f"dipu: {name} has {len(blocks)} live blocks of {total} at exit."]
        alike = collections.Counter((b["requested_size"], _origin(b["frames"])) for b in blocks)
        largest_first = sorted(alike.items(), key=lambda item: -item[0][0] * item[1])
        lines += [f"  {n} of {size} bytes{at}" for (size, at), n in largest_first[:_MOST_LISTED]]
        if len(alike) > _MOST_LISTED:
            lines.append(f"  and {len(alike) - _MOST_LISTED} smaller groups")
        print("\n".join(lines), file=sys.stderr)


def _origin(frames: list[dict[str, Any]]) -> str:
    return "".join(
        f"\n    {frame['filename']}:{frame['line']} in {frame['name']}"
        for frame in frames[:_DEEPEST_STACK]
    )
