"""What the stand-in exports for tests, and the nearest thing on a real card."""

import ctypes
from contextlib import contextmanager

import torch

library = ctypes.CDLL(None)
IS_STAND_IN = hasattr(library, "stand_in_hold")
_ABOUT_A_SECOND = 2 * 10**9  # In cycles.


def _place_of(stream):
    return stream.device.index, ctypes.c_void_p(stream.cuda_stream)


@contextmanager
def held(stream):
    """Keeps the stream from running what is queued on it."""
    if not IS_STAND_IN:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(_ABOUT_A_SECOND)
        yield
        return
    library.stand_in_hold(*_place_of(stream))
    try:
        yield
    finally:
        library.stand_in_resume(*_place_of(stream))


def resume_soon(stream):
    library.stand_in_resume_soon(*_place_of(stream))


@contextmanager
def delayed(stream):
    """Holds the stream for a moment, for a block that has to wait for it."""
    with held(stream):
        if IS_STAND_IN:
            resume_soon(stream)
        yield


@contextmanager
def external_stream():
    """A stream that PyTorch did not create, and that is destroyed afterwards."""
    driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    torch.cuda.synchronize()
    assert driver.cuStreamCreateWithPriority(ctypes.byref(handle), 1, 0) == 0
    yield torch.cuda.ExternalStream(handle.value)
    assert driver.cuStreamDestroy_v2(handle) == 0


def contexts():
    return [card for card in range(2) if library.stand_in_has_context(card)]
