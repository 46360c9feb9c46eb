"""Trains a small GPT-2 on tests/support/vendors/planted.c, with one faulty kernel at a time."""

import ctypes
import os
import time

import torch

import op_tools
import torch_dipu  # noqa: F401
from tests.op_tools.support import gpt2, train

WRONG, OVERFLOWING, SLOW = range(3)
# The kernel, and the op and phase in which a user meets it. Cross entropy has several.
KERNELS = [
    ("tanh", "torch.tanh", "forward"),
    ("tanh_backward", "torch.tanh", "backward"),
    ("_log_softmax", "torch.nn.functional.cross_entropy", "forward"),
    ("_log_softmax_backward_data", "torch.nn.functional.cross_entropy", "backward"),
]

vendor = ctypes.CDLL(os.environ["DIPU_VENDOR"])
planted_seconds = ctypes.c_double.in_dll(vendor, "planted_seconds")
real_clock = time.perf_counter
time.perf_counter = lambda: real_clock() + planted_seconds.value


def plant(kernel, fault):
    (ctypes.c_char * 64).in_dll(vendor, "planted_op").value = f"aten::{kernel}(".encode()
    ctypes.c_int.in_dll(vendor, "planted_fault").value = fault


def first_under(tool):
    train(gpt2, tool, steps=1)
    return tool.results.ops[0]


checkers = op_tools.OpAutoCompare(), op_tools.OpOverflowCheck()
healthy = train(gpt2, *checkers, steps=1)
assert op_tools.exit_status() == 0

for kernel, op, phase in KERNELS:
    plant(kernel, WRONG)
    tool = op_tools.OpAutoCompare()
    spoiled = train(gpt2, tool, steps=1)
    assert {found.op for found in tool.results.findings} == {op}, kernel
    assert (tool.results.ops[0].name, tool.results.findings[0].phase) == (op, phase), kernel
    assert not all(map(torch.allclose, spoiled.values(), healthy.values())), kernel

    os.environ["OP_FALLBACK_LIST"] = op
    torch.testing.assert_close(train(gpt2, op_tools.OpFallback(), steps=1), healthy)

    plant(kernel, OVERFLOWING)
    first = first_under(op_tools.OpOverflowCheck())
    assert (first.name, first.worst.phase) == (op, phase), (kernel, first)

    plant(kernel, SLOW)
    first = first_under(op_tools.OpTimeMeasure())
    slow_phases = [name for name in ("forward", "backward") if getattr(first, f"{name}_ms") >= 1e6]
    assert (first.name, slow_phases) == (op, [phase]), (kernel, first)
