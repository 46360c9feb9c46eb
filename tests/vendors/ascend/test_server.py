"""Life on a server: what is installed and visible, and where each device is. All is simulated."""

import json
import os
import shlex
import shutil
import subprocess

import pytest
import torch

import torch_dipu
from tests.affinity.machines import ATLAS_800_A2
from tests.conform.support import contract, failures_of, library_of
from tests.support.processes import ROOT, forked_code
from tests.vendors.ascend import install
from tests.vendors.ascend.set_ups import ASCEND

# By physical id, as `npu-smi info` shows them on an Atlas 800 A2.
BUSES = ["c1", "c2", "81", "82", "01", "02", "41", "42"]


def start(check=True, **variables):
    return forked_code("import torch_dipu", check=check, **ASCEND.variables(**variables))


def print_places():
    places = map(torch_dipu._C.affinity_of, range(torch.cuda.device_count()))
    print(json.dumps([[each["physical_index"], each["numa_node"]] for each in places]))


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def compile_library(source, library, *flags):
    library.parent.mkdir(parents=True, exist_ok=True)
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    command = [*compiler, "-shared", "-fPIC", "-o", library, "-x", "c", source, "-x", "none"]
    subprocess.run([*command, *flags], check=True)


@pytest.fixture
def server(tmp_path):
    """Makes the files of a server, of which the process has the given devices."""

    def make(devices=range(8), driver="24.1.rc3"):
        for bus, node in zip(BUSES, ATLAS_800_A2.device_nodes, strict=True):
            for name, value in {"vendor": "0x19e5", "class": "0x120000", "numa_node": node}.items():
                write(tmp_path / f"sys/bus/pci/devices/0000:{bus}:00.0" / name, f"{value}\n")
        for name, value in {"vendor": "0x19e5", "class": "0x060400"}.items():  # A bridge.
            write(tmp_path / "sys/bus/pci/devices/0000:00:08.0" / name, value)
        for name in ["_manager", *devices]:
            write(tmp_path / f"dev/davinci{name}")
        if driver:
            write(tmp_path / "usr/local/Ascend/driver/version.info", f"Version={driver}\r\nx=1\n")
        return {"DIPU_ASCEND_SYSTEM_ROOT": tmp_path, "STAND_IN_DEVICES": len(devices)}

    return make


@pytest.mark.parametrize(
    ("mounted", "variables", "physical_ids"),
    [
        (range(8), {}, range(8)),
        (range(8), {"ASCEND_RT_VISIBLE_DEVICES": "1,4,6", "CUDA_VISIBLE_DEVICES": "2,0"}, [6, 1]),
        ([2, 5, 7], {}, [2, 5, 7]),
        ([2, 5, 7], {"ASCEND_RT_VISIBLE_DEVICES": "1,2", "CUDA_VISIBLE_DEVICES": "1"}, [7]),
    ],
)
def test_devices_are_located_through_every_renumbering(
    server, tmp_path, mounted, variables, physical_ids
):
    compile_library(ROOT / "tests/vendors/ascend/dcmi.c", tmp_path / "usr/local/dcmi/libdcmi.so")
    buses = " ".join(BUSES[each] for each in mounted)
    result = ASCEND.call(print_places, STAND_IN_BUSES=buses, **server(mounted) | variables)
    expected = [[each, ATLAS_800_A2.device_nodes[each]] for each in physical_ids]
    assert json.loads(result.stdout) == expected


def test_physical_ids_need_no_management_library(server):
    assert json.loads(ASCEND.call(print_places, **server([3, 4])).stdout) == [[3, None], [4, None]]


@pytest.mark.parametrize(("listed", "count"), [("0, 1", 1), ("1,0", None), ("0,5", 1)])
def test_a_list_that_cann_cuts_short_is_explained(listed, count):
    result = ASCEND.call(lambda: print(torch.cuda.device_count()), ASCEND_RT_VISIBLE_DEVICES=listed)
    assert f"ASCEND_RT_VISIBLE_DEVICES='{listed}' gives {int(result.stdout)} of" in result.stderr
    assert count in (None, int(result.stdout))


@pytest.mark.parametrize(
    ("driver", "options", "has_pages"),
    [
        ("25.0.rc1", None, True),
        ("25.0.rc1", "expandable_segments:False,base_addr_aligned_kb:16", False),
        ("24.1.rc2", None, False),
        (None, None, False),
        ("24.1.rc2", "expandable_segments:True", True),
    ],
)
def test_pages_follow_the_driver_and_copies_between_cards_work(server, driver, options, has_pages):
    def program():
        values = torch.arange(1 << 20)
        there = values.cuda(0).cuda(1)
        assert torch.equal(there.cpu(), values)
        print(any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot()))

    is_old = int(driver != "25.0.rc1")
    variables = server([0, 1], driver) | {"STAND_IN_OLD_DRIVER": is_old}
    assert (
        ASCEND.call(program, PYTORCH_NPU_ALLOC_CONF=options, **variables).stdout == f"{has_pages}\n"
    )


def test_it_is_chosen_where_there_is_a_device(server):
    def program():
        print(torch_dipu.vendor_type, torch.cuda.get_device_name())

    assert ASCEND.call(program, DIPU_VENDOR=None, **server([0])).stdout == "NPU Ascend910B1\n"


def test_a_machine_with_no_card_hears_nothing_of_it(tmp_path):
    result = start(DIPU_VENDOR=None, DIPU_ASCEND_SYSTEM_ROOT=tmp_path)
    assert "using vendor" in result.stderr and "ascend" not in result.stderr


def assert_is_named(cause, **variables):
    """As the reason for passing the vendor over, and as the error if it was asked for."""
    notice = start(DIPU_VENDOR=None, **variables).stderr
    assert "using vendor host" in notice and "not ascend" in notice and cause in notice
    failure = start(check=False, **variables).stderr
    assert "RuntimeError: DIPU_VENDOR='ascend' cannot be used" in failure and cause in failure


def test_no_cann_is_named(server):
    assert_is_named("CANN is missing", ASCEND_HOME_PATH=None, **server([0]))


def test_an_environment_that_was_not_sourced_is_named(server, tmp_path):
    script = tmp_path / "usr/local/Ascend/ascend-toolkit/set_env.sh"
    write(script)
    assert_is_named(f"source {script}", ASCEND_HOME_PATH=None, **server([0]))


def test_too_old_a_cann_is_named(server):
    cause = "CANN is too old: it lacks aclrtCreateEventExWithFlag"
    assert_is_named(cause, without=["aclrtCreateEventExWithFlag"], **server([0]))


def test_no_driver_is_named(server, tmp_path):
    driver, runtime = tmp_path / "gone/libascend_hal.so", tmp_path / "cann/lib64/libascendcl.so"
    compile_library(os.devnull, driver, "-Wl,-soname,libascend_hal.so")
    compile_library(os.devnull, runtime, "-Wl,--no-as-needed", driver)
    shutil.rmtree(driver.parent)
    variables = server([0]) | {"ASCEND_HOME_PATH": tmp_path / "cann"}
    assert_is_named("Ascend's driver is missing", **variables)


def test_no_device_is_named(server):
    variables = server([])
    assert "no /dev/davinci0" in start(DIPU_VENDOR=None, **variables).stderr
    result = ASCEND.call(lambda: print(torch.cuda.is_available()), **variables)
    assert result.stdout == "False\n" and "CANN finds no Ascend device" in result.stderr


def test_no_kernels_are_named_and_the_program_runs():
    def program():
        print((torch.ones(2, device="cuda") + 1).tolist())

    result = ASCEND.call(program, without=["libopapi.so"])
    assert result.stdout == "[2.0, 2.0]\n" and "Ascend-cann-kernels" in result.stderr


def print_monitored():
    import pynvml

    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(2)
    figures = [pynvml.nvmlDeviceGetCount(), pynvml.nvmlDeviceGetName(card)]
    figures += [pynvml.nvmlDeviceGetPciInfo(card).busId, pynvml.nvmlDeviceGetMemoryInfo(card).total]
    for name in ("device_memory_used", "utilization", "memory_usage", "temperature", "power_draw"):
        figures.append(getattr(torch.cuda, name)(0))
    figures += [torch.cuda.clock_rate(0), torch.cuda.list_gpu_processes(0).count("1.000 MB")]
    print(json.dumps(figures))


@pytest.mark.parametrize(
    ("chip", "figures"),
    [
        ({}, [65536 << 20, 3002 << 20, 72, 20, 42, 93700]),
        ({"STAND_IN_DDR": 1}, [44000 << 20, 1002 << 20, 52, 0, 42, 0]),
    ],
)
def test_monitor_reads_the_right_card_in_nvmls_units(server, tmp_path, chip, figures):
    compile_library(ROOT / "tests/vendors/ascend/dcmi.c", tmp_path / "usr/local/dcmi/libdcmi.so")
    variables = server([2, 5, 7]) | chip | {"STAND_IN_BUSES": "81 02 42"}
    variables |= {"ASCEND_RT_VISIBLE_DEVICES": "1,2", "CUDA_VISIBLE_DEVICES": "1"}
    printed = json.loads(ASCEND.call(print_monitored, **variables).stdout)
    assert printed == [3, "Ascend910B1", "00000000:42:00.0", *figures, 702, 40]
    assert not failures_of(
        contract(library_of("ascend"), ["monitor"], **install.variables(**variables))
    )
