"""The four algorithms, each in a process of its own."""

import itertools

import pytest
import torch

from tests.memory.support import ALGORITHMS, ON_HOST, ON_SIM
from tests.support.processes import PROGRAMS, run_program
from tests.support.set_ups import HOST, slow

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
NEIGHBOURS = list(itertools.pairwise([*ALGORITHMS, ALGORITHMS[0]]))


@pytest.mark.parametrize(
    ("program", "where"),
    [
        pytest.param(
            path,
            each,
            id=f"{path.stem}-{each}",
            marks=[pytest.mark.slow] * (each not in (ON_HOST[0], ON_SIM[0])),
        )
        for path in sorted(PROGRAMS.glob("memory_*.py"))
        for each in ON_HOST + ON_SIM
        if not (path.stem == "memory_stats_peak" and "RAW" in each.name)  # It asserts caching.
    ],
)
def test_memory_program_passes(program, where):
    run_program(program, finalizes=False, **where.variables())


@pytest.mark.parametrize("vendor", ["host", slow("sim")])
@pytest.mark.parametrize(
    ("on_device", "for_pinned"),
    [
        pair if pair in NEIGHBOURS else slow(*pair)
        for pair in itertools.product(ALGORITHMS, repeat=2)
    ],
)
def test_device_and_pinned_algorithms_are_chosen_independently(vendor, on_device, for_pinned):
    def program():
        source = torch.arange(3 * MIB + 1).to(torch.uint8).pin_memory()
        copy = source.to("cuda", non_blocking=True)
        stats = torch.cuda.host_memory_stats()
        device = [torch.cuda.memory_allocated(), torch.cuda.memory_reserved()]
        pinned = [stats["active_bytes.current"], stats["allocated_bytes.current"]]
        assert source.is_pinned() and torch.equal(copy.cpu(), source)
        del source, copy
        device.append(torch.cuda.memory_reserved())
        pinned.append(torch.cuda.host_memory_stats()["allocated_bytes.current"])
        assert [device, pinned] == [ON_DEVICE[on_device], PINNED[for_pinned]]

    HOST.call(
        program,
        DIPU_VENDOR=vendor,
        DIPU_DEVICE_MEMORY="1GiB",
        DIPU_DEVICE_MEMCACHING_ALGORITHM=on_device,
        DIPU_HOST_MEMCACHING_ALGORITHM=for_pinned,
    )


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
    def program():
        _blocks = [torch.empty(9 * 2**20, dtype=torch.uint8, device="cuda") for _ in range(2)]
        print(torch.cuda.memory_reserved())

    assert int(HOST.call(program, **variables).stdout) == reserved * MIB
