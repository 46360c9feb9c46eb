"""The four algorithms, each in a process of its own."""

import itertools
import json

import pytest

from tests.support.processes import ROOT, python, python_code

ALGORITHMS = ["TORCH", "BF", "BS", "RAW"]
MIB = 2**20

# The bytes allocated, reserved, and still reserved after the free, for a first block of 3 MiB + 1.
ROUNDED = 3 * MIB + 512
ON_DEVICE = {
    "TORCH": [ROUNDED, 4 * MIB, 4 * MIB],
    "BF": [ROUNDED, 8 * MIB, 8 * MIB],
    "BS": [ROUNDED, ROUNDED, ROUNDED],
    "RAW": [ROUNDED, ROUNDED, 0],
}
PINNED = ON_DEVICE | {"TORCH": [4 * MIB, 4 * MIB, 4 * MIB]}

# Forks before dipu is loaded, so that the pairs share the time it takes to import torch.
EVERY_PAIR = """
import itertools, json, os, sys, torch

def measure():
    import torch_dipu
    source = torch.arange(3 * 2**20 + 1).to(torch.uint8).pin_memory()
    copy = source.to("cuda", non_blocking=True)
    stats = torch.cuda.host_memory_stats()
    device = [torch.cuda.memory_allocated(), torch.cuda.memory_reserved()]
    pinned = [stats["active_bytes.current"], stats["allocated_bytes.current"]]
    assert source.is_pinned() and torch.equal(copy.cpu(), source)
    del source, copy
    device.append(torch.cuda.memory_reserved())
    pinned.append(torch.cuda.host_memory_stats()["allocated_bytes.current"])
    print(json.dumps([device, pinned]), flush=True)

for device, host in itertools.product(%r, repeat=2):
    if os.fork() == 0:
        os.environ["DIPU_DEVICE_MEMCACHING_ALGORITHM"] = device
        os.environ["DIPU_HOST_MEMCACHING_ALGORITHM"] = host
        measure()
        os._exit(0)
    assert os.wait()[1] == 0
"""


def run_checks(**variables):
    result = python("-m", "tests.memory.checks", cwd=ROOT, **variables)
    assert result.stdout.splitlines()[-1] == "ok"


@pytest.mark.parametrize("vendor", ["host", "sim"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_passes_the_memory_programs_and_checks(algorithm, vendor):
    run_checks(
        DIPU_VENDOR=vendor,
        DIPU_DEVICE_MEMCACHING_ALGORITHM=algorithm,
        DIPU_HOST_MEMCACHING_ALGORITHM=algorithm,
    )


def test_torch_passes_them_without_virtual_memory():
    run_checks(DIPU_VENDOR="sim", DIPU_SIM_VIRTUAL_MEMORY="off")


@pytest.mark.parametrize("vendor", ["host", "sim"])
def test_device_and_pinned_algorithms_are_chosen_independently(vendor):
    result = python_code(EVERY_PAIR % ALGORITHMS, DIPU_VENDOR=vendor, DIPU_DEVICE_MEMORY="1GiB")
    expected = [[ON_DEVICE[d], PINNED[h]] for d, h in itertools.product(ALGORITHMS, repeat=2)]
    assert [json.loads(line) for line in result.stdout.splitlines()] == expected


@pytest.mark.parametrize(
    ("variables", "reserved"),
    [
        ({"DIPU_DEVICE_MEMCACHING_ALGORITHM": "bf", "DIPU_MAX_EXTEND_SIZE": 10}, 20),
        ({"DIPU_DEVICE_MEMCACHING_ALGORITHM": "bs", "DIPU_BS_MORE_ADAPTABLE": 1}, 32),
        (
            {"DIPU_DEVICE_MEMCACHING_ALGORITHM": "bs", "DIPU_BS_ALLOCATOR_MIN_ALLOCATE_SIZE": "4M"},
            24,
        ),
    ],
)
def test_tuning_variables_reach_their_algorithm(variables, reserved):
    code = """
        import torch, torch_dipu
        blocks = [torch.empty(9 * 2**20, dtype=torch.uint8, device="cuda") for _ in range(2)]
        print(torch.cuda.memory_reserved())
    """
    assert int(python_code(code, **variables).stdout) == reserved * MIB
