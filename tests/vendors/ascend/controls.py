"""What the stand-in exports for tests, for use in the process that runs over it."""

import ctypes
import os
from collections import Counter
from contextlib import contextmanager

_HANDLES = ["descriptors", "executors", "events", "streams", "communicators"]


def load(name):
    return ctypes.CDLL(f"{os.environ['ASCEND_HOME_PATH']}/lib64/lib{name}.so")


library = load("ascendcl")
library.stand_in_calls.restype = ctypes.c_char_p
library.stand_in_live.restype = ctypes.c_int64


def live():
    """How many handles of each kind have been created and not destroyed."""
    return {kind: library.stand_in_live(index) for index, kind in enumerate(_HANDLES)}


def calls():
    """How often each function was called. "aclnnAdd" counts launches, and so no refused plan."""
    lines = library.stand_in_calls().decode().splitlines()
    return Counter({name: int(count) for name, count in map(str.split, lines)})


@contextmanager
def counted_calls():
    """The calls of the block, filled in when it ends."""
    before, seen = calls(), Counter()
    yield seen
    seen.update(calls() - before)


def fail_next(function, code):
    """Makes the function's next call return `code`, with the text "a planned failure"."""
    library.stand_in_fail_next(function.encode(), code)


def _handle(stream):
    return ctypes.c_void_p(stream.cuda_stream)


def queue_fault(stream):
    """Queues a kernel that faults, with the code 507035."""
    library.stand_in_queue_fault(_handle(stream))


def saturates(stream):
    return bool(library.stand_in_saturates(_handle(stream)))


@contextmanager
def held(stream):
    """Keeps the stream from running what is queued on it."""
    library.stand_in_hold(_handle(stream))
    try:
        yield
    finally:
        library.stand_in_resume(_handle(stream))


@contextmanager
def delayed(stream):
    """Holds the stream for a moment, for a block that has to wait for it."""
    with held(stream):
        library.stand_in_resume_soon(_handle(stream))
        yield
