"""A job that never exits. Its arguments are a tool's class, or "-", and how it ends.

It makes three steps of `sqrt` and `sum`, and then an `exp` that still waits for its backward.
"""

import ctypes
import os
import resource
import signal
import sys

import torch

import op_tools
import torch_dipu  # noqa: F401

tool, ending = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
x = torch.tensor([0.0, 1.0], device="cuda", requires_grad=True)
if tool != "-":
    getattr(op_tools, tool)().start()
for _ in range(3):
    x.sqrt().sum().backward()  # The gradient at 0 is infinite.
pending = x.exp()

if ending == "blocks":  # In a call that holds the GIL, so that no other Python runs.
    os.write(1, b"blocked\n")
    ctypes.PyDLL(None).pause()
elif ending == "crashes":
    ctypes.string_at(0)
elif ending == "handles":
    assert signal.signal(signal.SIGTERM, lambda *_: sys.exit(7)) == signal.SIG_DFL
    signal.raise_signal(signal.SIGTERM)
else:
    signal.raise_signal(getattr(signal, ending))
