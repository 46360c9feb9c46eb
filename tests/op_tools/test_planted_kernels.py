"""Trains a small GPT-2 on tests/support/vendors/planted.c, with one faulty kernel at a time."""

import ctypes
import os
import time

import pytest
import torch

import op_tools
from tests.op_tools.support import gpt2, train
from tests.support.set_ups import on_vendor, under

WRONG, OVERFLOWING, SLOW = range(3)
# The kernel, and the op and phase in which a user meets it. Cross entropy has several.
KERNELS = [
    ("tanh", "torch.tanh", "forward"),
    ("tanh_backward", "torch.tanh", "backward"),
    ("_log_softmax", "torch.nn.functional.cross_entropy", "forward"),
    ("_log_softmax_backward_data", "torch.nn.functional.cross_entropy", "backward"),
]

pytestmark = [under(on_vendor("planted")), pytest.mark.slow]
each_kernel = pytest.mark.parametrize(("kernel", "op", "phase"), KERNELS)


@pytest.fixture
def plant(monkeypatch):
    """Gives a kernel a fault until the test ends. A slow one only moves the clock on."""
    vendor = ctypes.CDLL(os.environ["DIPU_VENDOR"])
    name = (ctypes.c_char * 64).in_dll(vendor, "planted_op")
    seconds, real_clock = ctypes.c_double.in_dll(vendor, "planted_seconds"), time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: real_clock() + seconds.value)

    def plant(kernel, fault):
        name.value = f"aten::{kernel}(".encode()
        ctypes.c_int.in_dll(vendor, "planted_fault").value = fault

    before = name.value
    yield plant
    name.value = before


def first_under(kind):
    train(gpt2, tool := kind(quiet=True), steps=1)
    return tool.results.ops[0]


def test_healthy_vendor_gives_no_finding():
    train(gpt2, op_tools.OpAutoCompare(quiet=True), op_tools.OpOverflowCheck(quiet=True), steps=1)
    assert op_tools.exit_status() == 0


@each_kernel
def test_wrong_kernel_is_the_one_finding_and_the_cpu_cures_it(
    kernel, op, phase, plant, monkeypatch
):
    healthy = train(gpt2, steps=1)
    plant(kernel, WRONG)
    tool = op_tools.OpAutoCompare(quiet=True)
    spoiled = train(gpt2, tool, steps=1)
    assert {found.op for found in tool.results.findings} == {op}
    assert (tool.results.ops[0].name, tool.results.findings[0].phase) == (op, phase)
    assert not all(map(torch.allclose, spoiled.values(), healthy.values()))

    monkeypatch.setenv("OP_FALLBACK_LIST", op)
    torch.testing.assert_close(train(gpt2, op_tools.OpFallback(quiet=True), steps=1), healthy)


@each_kernel
def test_overflowing_kernel_comes_first(kernel, op, phase, plant):
    plant(kernel, OVERFLOWING)
    first = first_under(op_tools.OpOverflowCheck)
    assert (first.name, first.worst.phase) == (op, phase)


@each_kernel
def test_slow_kernel_comes_first(kernel, op, phase, plant):
    plant(kernel, SLOW)
    first = first_under(op_tools.OpTimeMeasure)
    slow_phases = [name for name in ("forward", "backward") if getattr(first, f"{name}_ms") >= 1e6]
    assert (first.name, slow_phases) == (op, [phase])
