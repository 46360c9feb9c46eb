"""Every distributed job and program, on each vendor and in each device mode."""

import pytest

from tests.distributed.jobs import (
    CALLS,
    DIST_PROGRAMS,
    on,
    run_dist_program,
    run_failures,
    run_ranks,
)
from tests.support.processes import build_vendor
from tests.vendors.sim.controls import LIBRARY

on_each_vendor = pytest.mark.parametrize("vendor", ["host", "sim", "ascend"])


@on_each_vendor
@pytest.mark.parametrize("name", DIST_PROGRAMS)
def test_program_passes(name, vendor):
    run_dist_program(name, on(vendor))


@on_each_vendor
def test_calls(vendor):
    run_ranks(3, *CALLS, variables=on(vendor))


@on_each_vendor
def test_training(vendor):
    run_ranks(4, "training", variables=on(vendor))


@on_each_vendor
def test_failures(vendor):
    run_failures(variables=on(vendor))


@pytest.mark.parametrize("vendor", ["sim", "ascend"])
def test_blocking_waits(vendor):
    run_ranks(2, "ordering", variables=on(vendor, DICL_BLOCKING_WAIT=1))


@pytest.mark.parametrize("switch", ["DIPU_PYTHON_DEVICE_AS_CUDA", "DIPU_MOCK_CUDA"])
def test_other_device_modes(switch):
    run_ranks(3, "collectives", "groups", variables=on("sim", **{switch: 0}))


def test_a_vendor_with_five_functions(minimal_vendor):
    run_ranks(2, "collectives", "ordering", "-k", "not tiled", variables=on(minimal_vendor))


def test_a_vendor_with_streams_and_the_cpus_memory(tmp_path):
    variables = on(build_vendor(tmp_path, source="addressable"), ADDRESSABLE_VENDORS=LIBRARY.parent)
    run_ranks(2, "collectives", "ordering", "-k", "not tiled", variables=variables)


def test_a_vendor_that_declines_its_collectives():
    variables = on("ascend", without=["libhccl.so"])
    result = run_ranks(3, "collectives", "ordering", variables=variables)
    assert "collectives go through Gloo" in result.stdout
