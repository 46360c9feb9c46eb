"""Allocates, sits idle until its trace has all of that, and dies of the signal that it is given."""

import gzip
import os
import resource
import signal
import sys
import time
from pathlib import Path

import torch

import torch_dipu  # noqa: F401

PATIENCE_SECONDS = 30


def saved_text(path):
    try:
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except EOFError:  # It is being written.
        return b""


kept = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in range(1, 101)]
deadline = time.monotonic() + PATIENCE_SECONDS
while not saved_text(Path(os.environ["DIPU_ALLOCATOR_TRACE"])).endswith(b"a 99 100\n"):
    assert time.monotonic() < deadline, "the trace was not saved"
    time.sleep(0.01)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.raise_signal(signal.Signals[sys.argv[1]])
