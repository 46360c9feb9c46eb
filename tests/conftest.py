"""The tests' own process has two `host` devices. Other set-ups run in child processes."""

import os
import signal

import pytest

for inherited in [name for name in os.environ if name.startswith(("DIPU_", "DITORCH_"))]:
    del os.environ[inherited]
os.environ.pop("CUDA_VISIBLE_DEVICES", None)
os.environ.update(DIPU_VENDOR="host", DIPU_DEVICE_COUNT="2")
# Tests run side by side, and OpenMP's threads spin when they have to share cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A shell's background job ignores Ctrl-C, and so would the children that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)

import torch_dipu  # noqa: E402, F401
from tests.support.processes import build_vendor  # noqa: E402


@pytest.fixture(scope="session")
def minimal_vendor(tmp_path_factory):
    """The path of a vendor with only the five required functions, whose addresses are opaque."""
    return build_vendor(tmp_path_factory.mktemp("vendor"))
