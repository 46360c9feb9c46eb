"""The `sim` vendor, and the files of tests/vendors/sim in the set-ups that they need."""

import re
import signal

import pytest

from tests.support.processes import ROOT, build_vendor, forked_code, python_code
from tests.vendors.sim.controls import LIBRARY
from tests.vendors.sim.copies import *  # noqa: F403

THREE_DEVICES = {"DIPU_VENDOR": "sim", "DIPU_DEVICE_COUNT": 3, "DIPU_SIM_P2P": "0-1"}


def algorithm(name):
    return {"DIPU_DEVICE_MEMCACHING_ALGORITHM": name, "DIPU_HOST_MEMCACHING_ALGORITHM": name}


def run_file(name, **variables):
    path = ROOT / "tests" / "vendors" / "sim" / f"{name}.py"
    arguments = [str(path), "--noconftest", "-o", "addopts=", "-p", "torch_dipu", "--tb=short"]
    forked_code(f"import pytest; assert pytest.main({arguments}) == 0", **THREE_DEVICES | variables)


def run_on_sim(code, **options):
    return forked_code(code, DIPU_VENDOR="sim", **options)


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"DIPU_SIM_GROUPS": "none"},
        {"DIPU_SIM_GROUPS": "-rows,-pinned", "DIPU_SIM_SEED": 1, **algorithm("BF")},
        {"DIPU_VENDOR": "host", "DIPU_DEVICE_COUNT": 2, "DIPU_FORCE_FALLBACK_P2P_COPY": 1},
    ],
    ids=["sim", "five functions", "no rows or pinned memory", "host without P2P"],
)
def test_copies(variables):
    run_file("copies", **variables)


def test_ordering_and_the_race_check():
    run_file("ordering")


def test_waits_of_a_device_that_shares_the_cpus_memory(tmp_path):
    library = build_vendor(tmp_path, source="addressable")
    run_file("addressable", DIPU_VENDOR=library, ADDRESSABLE_VENDORS=LIBRARY.parent)


@pytest.mark.parametrize("groups", ["-kernels", "none"])
def test_staging(groups):
    run_file("staging", DIPU_SIM_GROUPS=groups)


@pytest.mark.parametrize(
    "variables",
    [{}, algorithm("RAW"), {"DIPU_SIM_GROUPS": "-streams", **algorithm("BS")}],
    ids=["TORCH", "RAW", "no streams"],
)
def test_recoverable_faults(variables):
    run_file("faults", **variables)


def test_device_that_is_lost_at_any_point_raises_and_the_process_ends():
    """Each point gets a process, forked before the devices are first used."""
    code = """
        import itertools, os, sys, pytest, sympy, torch, torch_dipu
        from tests.vendors.sim.controls import injected
        from tests.vendors.sim.faults import finished_workload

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
                assert "because the device is lost: " in str(error), error
                assert "injected fault" in str(error), error
        with pytest.raises(RuntimeError, match="the device is lost"):
            finished_workload()
        if number % 8:  # A whole exit is slow.
            os._exit(0)
    """
    python_code(code, cwd=ROOT, **THREE_DEVICES)


def test_synchronous_mode_raises_at_the_faulty_line_and_still_finds_races():
    code = """
        import pytest, torch, torch_dipu
        x = torch.ones(4).cuda()
        with pytest.raises(RuntimeError, match="injected fault copy:2"):
            x.clone()
        with pytest.raises(RuntimeError, match="injected fault copy:3"):
            x.to("cuda:1")
        y = x.clone()
        with torch.cuda.Stream(), pytest.raises(RuntimeError, match="data race"):
            y.clone()
    """
    run_on_sim(code, DIPU_SYNC_EXEC_MODE=1, DIPU_SIM_FAULTS=" Copy:2; 'copy = 3',")


def test_fault_that_nothing_waits_for_is_reported_at_exit():
    code = "import torch, torch_dipu; torch.empty(4, device='cuda').clone()"
    result = python_code(code, DIPU_VENDOR="sim", DIPU_SIM_FAULTS="copy:1")
    assert "injected fault copy:1" in result.stderr


@pytest.mark.parametrize(("choice", "reports"), [("warn", 1), ("ignore", 0)])
def test_race_can_be_let_through(choice, reports):
    code = """
        import torch, torch_dipu
        side = torch.cuda.Stream()
        for x in [torch.ones(4, device="cuda") for _ in range(3)]:
            with side:
                x.cumsum(0)
    """
    assert run_on_sim(code, DIPU_SIM_ON_RACE=choice).stderr.count("dipu: data race") == reports


def test_host_access_is_reported_and_ends_the_process():
    code = """
        import ctypes, faulthandler, torch, torch_dipu
        faulthandler.enable()
        tensor = torch.ones(4, device="cuda")
        print(hex(tensor.data_ptr()), flush=True)
        ctypes.string_at(tensor.data_ptr(), 4)
    """
    result = run_on_sim(code, check=False)
    assert result.returncode == -signal.SIGSEGV
    assert f"the CPU touched the simulated device's memory at {result.stdout.strip()}" in (
        result.stderr
    )
    assert "line 6" in result.stderr


def test_delays_and_the_link_take_at_least_their_time():
    code = """
        import time, torch, torch_dipu
        x = torch.empty(2**16, dtype=torch.uint8, device="cuda")
        start = time.perf_counter()
        x.cpu()
        assert time.perf_counter() - start >= 1 / 16
        start = time.perf_counter()
        for _ in range(100):
            x.clone()
        torch.cuda.synchronize()
        assert time.perf_counter() - start >= 0.05
    """
    run_on_sim(code, DIPU_SIM_LINK_SPEED="1MiB", DIPU_SIM_DELAY_US=10_000)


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
    result = run_on_sim("import torch_dipu", check=False, **{name: text})
    assert result.returncode == 1
    assert re.search(f"{name}='{text}' is not valid. It takes .*{accepted}", result.stderr)
