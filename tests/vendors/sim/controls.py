"""What the library of `sim` exports for tests (vendors/sim/controls.h)."""

import ctypes
import threading
from contextlib import contextmanager

from torch_dipu._boot.extension import load_extension

LIBRARY = load_extension() / "vendors" / "libdipu_sim.so"
_sim = ctypes.CDLL(str(LIBRARY))
_sim.dipu_sim_pinned_bytes.restype = ctypes.c_uint64
_sim.dipu_sim_live_events.restype = ctypes.c_uint64

pinned_bytes = _sim.dipu_sim_pinned_bytes
live_events = _sim.dipu_sim_live_events


@contextmanager
def injected(faults):
    assert _sim.dipu_sim_inject(faults.encode()) == 0
    try:
        yield
    finally:
        _sim.dipu_sim_inject(b"")


def live_graphs():
    return _sim.dipu_sim_live_graphs()


def graph_launches():
    return _sim.dipu_sim_graph_launches()


@contextmanager
def held(stream):
    """Keeps a stream of `sim` from running what is queued on it."""
    _sim.dipu_sim_hold(ctypes.c_void_p(stream.cuda_stream))
    try:
        yield
    finally:
        _sim.dipu_sim_resume(ctypes.c_void_p(stream.cuda_stream))
    stream.synchronize()


@contextmanager
def waiting_for(stream):
    """Fails unless the block waits for the stream, which is held for a moment."""
    is_released = threading.Event()

    def release():
        is_released.set()
        _sim.dipu_sim_resume(ctypes.c_void_p(stream.cuda_stream))

    timer = threading.Timer(0.05, release)
    with held(stream):
        timer.start()
        try:
            yield
            assert is_released.is_set(), "the stream was not waited for"
        finally:
            timer.cancel()
            timer.join()
