"""Options and diagnostics that the environment turns on."""

import os
import re

import psutil
import pytest
import torch

import torch_dipu
from tests.support.processes import python_code
from tests.support.set_ups import (
    HOST,
    SEPARATE,
    under,
)
from torch_dipu import dipu


def test_pytorchs_variable_is_read_at_first_use_and_inert_keys_get_a_notice():
    def program():
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:False,backend:native"
        torch.ones(1, device="cuda")
        print(torch.cuda.memory_snapshot()[0]["is_expandable"])

    result = HOST.call(program, PYTORCH_ALLOC_CONF="expandable_segments:True")
    assert result.stdout == "False\n"
    assert "backend in PYTORCH_CUDA_ALLOC_CONF has no effect" in result.stderr


@pytest.mark.slow
def test_own_variable_comes_first_and_says_when_the_vendor_cannot_expand():
    def program():
        print(torch.cuda.get_per_process_memory_fraction())

    result = HOST.call(
        program,
        DIPU_VENDOR="sim",
        DIPU_SIM_VIRTUAL_MEMORY=0,
        DIPU_TORCH_ALLOCATOR_CONF="per_process_memory_fraction:0.5,expandable_segments:True",
        PYTORCH_CUDA_ALLOC_CONF="per_process_memory_fraction:0.25",
    )
    assert result.stdout == "0.5\n"
    assert "expandable_segments has no effect" in result.stderr


def test_options_under_another_algorithm_warn():
    result = python_code(
        "import torch_dipu",
        DIPU_DEVICE_MEMCACHING_ALGORITHM="BF",
        DIPU_TORCH_ALLOCATOR_CONF="max_split_size_mb:64",
    )
    assert "are for TORCH, but DIPU_DEVICE_MEMCACHING_ALGORITHM is BF" in result.stderr


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("DIPU_TORCH_ALLOCATOR_CONF", "max_split_size:64", "Did you mean max_split_size_mb?"),
        ("DIPU_BS_ALLOCATOR_MIN_ALLOCATE_SIZE", "1000", "a power of two, such as 1024"),
    ],
)
def test_bad_value_stops_the_import(name, value, advice):
    last_line = python_code("import torch_dipu", check=False, **{name: value}).stderr.splitlines()[
        -1
    ]
    assert last_line.startswith(f"ValueError: {name}")
    assert advice in last_line


def test_debug_mask_and_memory_check_report_on_stderr():
    def program():
        def leak():
            return torch.empty(1234, dtype=torch.uint8, device="cuda")

        kept = [leak() for _ in range(4)]
        del kept[0]
        return kept

    log = HOST.call(
        program,
        finalizes=True,
        DIPU_DEBUG_ALLOCATOR=1,
        DIPU_MEM_CHECK=1,
        DIPU_MEM_CHECK_ENABLE_BACKTRACE=1,
        DIPU_MEM_CHECK_MAX_BLOCK=2,
        DIPU_MEM_CHECK_LOG_INTERVAL=2,
    ).stderr
    assert re.findall(r"cuda:0 (\w+) \d+ bytes at 0x", log) == ["map"]
    assert re.findall(r"has (\d) live blocks of .* after (\d) alloc", log) == [
        ("2", "2"),
        ("4", "4"),
    ]
    assert log.count("more than 2 live blocks") == 1
    assert "3 live blocks of 3.6 KiB at exit.\n  3 of 1234 bytes\n" in log
    assert re.search(r"1234 bytes\n    \S+test_settings.py:\d+ in leak", log)


@under(SEPARATE.but(DIPU_DEVICE_MEMORY="64MiB"))
def test_dipus_memory_calls_work_when_cuda_is_left_alone():
    assert dipu.memory_stats() == {}
    kept = torch.empty(1000, dtype=torch.uint8, device="dipu:1")
    address = dipu.caching_allocator_alloc(4096, 1, dipu.Stream(1))
    assert (torch_dipu.memory_allocated(0), torch_dipu.memory_allocated("dipu:1")) == (0, 5120)
    dipu.caching_allocator_delete(address)
    assert torch_dipu.max_memory_allocated(1) == 5120
    torch_dipu.reset_peak_memory_stats(1)
    assert torch_dipu.max_memory_allocated(1) == torch.accelerator.memory_allocated(1) == 1024
    assert "1.0 KiB" in dipu.memory_summary(1)
    assert dipu.get_device_status(1).free_memory == 2**26 - torch_dipu.memory_reserved(1)
    del kept
    torch_dipu.empty_cache()
    assert torch_dipu.mem_get_info(1) == (2**26, 2**26)
    assert torch_dipu.max_memory_reserved(1) == 2**21


def test_host_refuses_more_than_the_machine_has_before_any_of_it_is_touched():
    def program():
        blocks = []
        try:
            while True:
                blocks.append(torch.empty(2**30, dtype=torch.uint8, device="cuda"))
        except torch.OutOfMemoryError as error:
            print(error)
        assert torch.cuda.memory_reserved() < psutil.virtual_memory().total

    assert "no more memory to spare" in HOST.call(program, DIPU_DEVICE_MEMORY="16TiB").stdout
