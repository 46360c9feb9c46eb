"""Every call that a workload makes fails in turn. Devices 0 and 1 are peers, and 2 has none."""

import gc
import itertools
import os
import sys

import pytest
import torch
from torch import cuda

from tests.support.set_ups import (
    algorithm,
    under,
)
from tests.vendors.sim.controls import injected, pinned_bytes
from tests.vendors.sim.set_ups import THREE_DEVICES

DEVICES = range(3)
STAGING_POOL = 24 * 2**20


def workload():
    values = torch.arange(12.0).view(3, 4)
    weight = values.pin_memory().to("cuda", non_blocking=True).requires_grad_()
    (weight * weight).cumsum(1).sum().backward()
    side = cuda.Stream()
    side.wait_stream(cuda.current_stream())
    with side:
        weight.grad.record_stream(side)
        travelled = weight.grad.to("cuda:1").to("cuda:2").to("cuda:1", torch.float64)
    travelled[:, 1] = 0
    return travelled.resize_(20)[:12].float().to("cpu", non_blocking=True)


def finished_workload():
    result = workload()
    for device in DEVICES:
        cuda.synchronize(device)
    return result.tolist()


def memory_in_use():
    cuda.empty_cache()
    torch._C._host_emptyCache()
    on_devices = [(cuda.memory_reserved(d), cuda.mem_get_info(d)[0]) for d in DEVICES]
    return on_devices, cuda.host_memory_stats()["allocated_bytes.current"]


def fails(fault):
    """Whether the workload gets as far as this fault."""
    with injected(fault):
        try:
            finished_workload()
        except RuntimeError as error:
            message = str(error)
        else:
            return False
    assert "CUDA error: sim could not " in message
    assert f"injected fault {fault}" in message
    return True


@under(
    THREE_DEVICES,
    THREE_DEVICES.but("sim, RAW", **algorithm("RAW")),
    THREE_DEVICES.but("sim without streams", DIPU_SIM_GROUPS="-streams", **algorithm("BS")),
)
@pytest.mark.parametrize("kind", ["allocation", "pinned", "copy", "kernel"])
def test_fault_reaches_python_and_the_program_goes_on_with_nothing_leaked(kind):
    expected = finished_workload()
    gc.collect()
    gc.freeze()
    before = memory_in_use()
    for number in itertools.count(1):
        if not fails(f"{kind}:{number}"):
            break
        assert finished_workload() == expected
        gc.collect()
        assert memory_in_use() == before
        assert pinned_bytes() <= STAGING_POOL
    assert number > 1


@pytest.mark.slow
def test_device_that_is_lost_at_any_point_raises_and_the_process_ends():
    """Each point gets a process, forked before the devices are first used."""

    def program():
        for number in itertools.count(1):
            if os.fork() == 0:
                break
            if (status := os.wait()[1]) != 0:
                assert os.waitstatus_to_exitcode(status) == 3 and number > 10
                sys.exit()

        with injected(f"lost:{number}"):
            try:
                finished_workload()
                os._exit(3)
            except RuntimeError as error:
                message = str(error)
        assert "because the device is lost: " in message and "injected fault" in message
        with pytest.raises(RuntimeError, match="the device is lost"):
            finished_workload()
        if number % 8:  # A whole exit is slow.
            os._exit(0)

    THREE_DEVICES.call(program, finalizes=True)
