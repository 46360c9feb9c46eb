"""The tests' own process has two `host` devices. support/set_ups.py explains how to get others."""

import os
import signal

import pytest

if "IS_A_TESTS_CHILD" not in os.environ:
    for inherited in [name for name in os.environ if name.startswith(("DIPU_", "DITORCH_"))]:
        del os.environ[inherited]
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    os.environ.update(DIPU_VENDOR="host", DIPU_DEVICE_COUNT="2")
# Tests run side by side, and OpenMP's threads spin when they have to share cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A shell's background job ignores Ctrl-C, and so would the children that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)

import torch_dipu  # noqa: E402, F401
from tests.support.set_ups import MINIMAL  # noqa: E402

pytest_plugins = ["tests.support.children"]


@pytest.fixture(scope="session")
def minimal_vendor():
    """The path of a vendor with only the five required functions, whose addresses are opaque."""
    return MINIMAL.variables()["DIPU_VENDOR"]
