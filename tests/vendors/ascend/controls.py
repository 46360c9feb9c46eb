"""What the stand-in exports for tests, for use in the process that runs over it."""

import ctypes
import json
import os
from collections import Counter
from contextlib import contextmanager

_HANDLES = ["descriptors", "executors", "events", "streams", "communicators", "repeatable"]


def load(name):
    return ctypes.CDLL(f"{os.environ['ASCEND_HOME_PATH']}/lib64/lib{name}.so")


class Library:
    """Loads at first use, so that pytest's own process can import the tests."""

    def __init__(self, name, **result_types):
        self.name, self.result_types = name, result_types

    def __getattr__(self, symbol):
        if not symbol.startswith(("acl", "stand_in_")):  # pytest and pickle look for others.
            raise AttributeError(symbol)
        function = vars(self)[symbol] = getattr(load(self.name), symbol)
        function.restype = self.result_types.get(symbol, ctypes.c_int)
        return function


library = Library(
    "ascendcl",
    stand_in_calls=ctypes.c_char_p,
    stand_in_live=ctypes.c_int64,
    aclGetRecentErrMsg=ctypes.c_char_p,
)


def live():
    """How many handles of each kind have been created and not destroyed.

    A repeatable executor counts as "repeatable" alone, together with its descriptors.
    """
    return {kind: library.stand_in_live(index) for index, kind in enumerate(_HANDLES)}


def assert_nothing_leaks():
    assert (live()["descriptors"], live()["executors"]) == (0, 0), live()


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


@contextmanager
def logged_launches():
    """The block's aclnn launches in order, filled in when it ends. See stand_in/log.h."""
    ops, launches = Library("opapi", stand_in_end_log=ctypes.c_char_p), []
    ops.stand_in_begin_log()
    try:
        yield launches
    finally:
        launches += map(json.loads, ops.stand_in_end_log().splitlines())


def fail_next(function, code):
    """Makes the function's next call return `code`, with the text "a planned failure".

    dipu calls an op's GetWorkspaceSize only for arguments unlike any that it has planned for.
    """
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
