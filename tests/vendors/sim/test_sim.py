"""The settings and the reports of the `sim` vendor."""

import ctypes
import faulthandler
import re
import signal
import time

import pytest
import torch

from tests.support.processes import forked_code, python_code
from tests.support.set_ups import SIM, under


@under(SIM.but("sim, synchronous", DIPU_SYNC_EXEC_MODE=1, DIPU_SIM_FAULTS=" Copy:2; 'copy = 3',"))
def test_synchronous_mode_raises_at_the_faulty_line_and_still_finds_races():
    x = torch.ones(4).cuda()
    with pytest.raises(RuntimeError, match="injected fault copy:2"):
        x.clone()
    with pytest.raises(RuntimeError, match="injected fault copy:3"):
        x.to("cuda:1")
    y = x.clone()
    with torch.cuda.Stream(), pytest.raises(RuntimeError, match="data race"):
        y.clone()


def test_fault_that_nothing_waits_for_is_reported_at_exit():
    code = "import torch, torch_dipu; torch.empty(4, device='cuda').clone()"
    result = python_code(code, DIPU_VENDOR="sim", DIPU_SIM_FAULTS="copy:1")
    assert "injected fault copy:1" in result.stderr


@pytest.mark.parametrize(("choice", "reports"), [("warn", 1), ("ignore", 0)])
def test_race_can_be_let_through(choice, reports):
    def program():
        side = torch.cuda.Stream()
        for x in [torch.ones(4, device="cuda") for _ in range(3)]:
            with side:
                x.cumsum(0)

    assert SIM.call(program, DIPU_SIM_ON_RACE=choice).stderr.count("dipu: data race") == reports


def test_host_access_is_reported_and_ends_the_process():
    def program():
        faulthandler.enable()
        tensor = torch.ones(4, device="cuda")
        print(hex(tensor.data_ptr()), flush=True)
        ctypes.string_at(tensor.data_ptr(), 4)

    result = SIM.call(program, check=False)
    assert result.returncode == -signal.SIGSEGV
    assert f"the CPU touched the simulated device's memory at {result.stdout.strip()}" in (
        result.stderr
    )
    assert re.search(r'test_sim.py", line \d+ in program', result.stderr)


@under(SIM.but(DIPU_SIM_LINK_SPEED="1MiB", DIPU_SIM_DELAY_US=10_000))
def test_delays_and_the_link_take_at_least_their_time():
    x = torch.empty(2**16, dtype=torch.uint8, device="cuda")
    start = time.perf_counter()
    x.cpu()
    assert time.perf_counter() - start >= 1 / 16
    start = time.perf_counter()
    for _ in range(100):
        x.clone()
    torch.cuda.synchronize()
    assert time.perf_counter() - start >= 0.05


@pytest.mark.parametrize(
    ("name", "text", "accepted"),
    [
        ("DIPU_SIM_P2P", "0-2", "which are below 2"),
        ("DIPU_SIM_P2P", "1-1", "different devices"),
        ("DIPU_SIM_GROUPS", "stream", "They are streams, pinned"),
        ("DIPU_SIM_FAULTS", "copy", "such as copy:3"),
        ("DIPU_SIM_FAULTS", "copy:0", "from 1 up"),
        ("DIPU_SIM_NUMA_NODES", "0", "each of the 2 devices"),
    ],
)
def test_bad_setting_stops_the_import_and_says_what_is_accepted(name, text, accepted):
    result = forked_code("import torch_dipu", check=False, DIPU_VENDOR="sim", **{name: text})
    assert result.returncode == 1
    assert re.search(f"{name}='{text}' is not valid. It takes .*{accepted}", result.stderr)
