"""What torch.cuda and pynvml tell a training loop's logging."""

import os
import subprocess
import sys
import threading

import pytest
import torch

from tests.support.processes import PROGRAMS, run_program
from tests.support.set_ups import HOST, MINIMAL, SIM, on_vendor, under
from tests.vendors.ascend.set_ups import ASCEND
from tests.vendors.sim.controls import LIBRARY, held
from torch_dipu import _C

cuda = torch.cuda
MIB = 1 << 20
EVERY_KIND = (HOST, SIM, SIM.but(DIPU_SIM_GROUPS="none"), MINIMAL, ASCEND)


@pytest.fixture
def nvml():
    import pynvml

    pynvml.nvmlInit()
    yield pynvml
    pynvml.nvmlShutdown()


@pytest.mark.parametrize("vendor", ["host", "sim"])
def test_program_that_logs_and_pins(vendor):
    run_program(PROGRAMS / "libs_queries.py", DIPU_VENDOR=vendor)


@under(*EVERY_KIND)
def test_every_vendor_answers_what_loops_ask_without_a_guard(nvml):
    kept = torch.empty(8 * MIB, dtype=torch.uint8, device="cuda")  # noqa: F841
    for device in (None, 0, "cuda", torch.device("cuda:0")):
        assert 0 <= cuda.utilization(device) <= 100 and 0 <= cuda.memory_usage(device) <= 100
        figures = [cuda.temperature(device), cuda.power_draw(device), cuda.clock_rate(device)]
        assert [type(each) for each in figures] == [int] * 3
    assert (
        f"{os.getpid()} uses {cuda.memory_reserved() / MIB:12.3f} MB" in cuda.list_gpu_processes()
    )

    card, properties = nvml.nvmlDeviceGetHandleByIndex(0), cuda.get_device_properties(0)
    memory = nvml.nvmlDeviceGetMemoryInfo(card)
    assert memory.total == memory.free + memory.used == properties.total_memory
    assert min(memory.used, cuda.device_memory_used()) >= cuda.memory_reserved()
    assert nvml.nvmlDeviceGetName(card) == properties.name
    assert nvml.nvmlDeviceGetHandleByUUID(f"GPU-{properties.uuid}".encode()) == card
    assert nvml.nvmlDeviceGetHandleByPciBusId(nvml.nvmlDeviceGetPciInfo(card).busId) == card
    assert os.getpid() in [each.pid for each in nvml.nvmlDeviceGetComputeRunningProcesses(card)]
    assert nvml.nvmlDeviceGetPowerUsage(card) >= 0
    with pytest.raises(nvml.NVMLError_NotSupported):
        nvml.nvmlDeviceGetFanSpeed(card)


@pytest.mark.parametrize(
    ("device", "error"), [(2, RuntimeError), (-1, RuntimeError), ("cpu", ValueError)]
)
def test_what_is_no_device_is_refused(device, error):
    with pytest.raises(error):
        cuda.utilization(device)


def test_errors_are_pynvmls(nvml):
    with pytest.raises(nvml.NVMLError) as caught:
        nvml.nvmlDeviceGetHandleByIndex(2)
    assert caught.value.value == nvml.NVML_ERROR_INVALID_ARGUMENT
    assert caught.value == nvml.NVMLError(2) and type(nvml.NVMLError(2)) is caught.type
    assert str(caught.value) == "Invalid Argument"
    with pytest.raises(nvml.NVMLError_InvalidArgument):
        nvml.nvmlDeviceGetMemoryInfo(0)
    with pytest.raises(nvml.NVMLError_NotFound):
        nvml.nvmlDeviceGetHandleByUUID("GPU-0")
    assert not hasattr(nvml, "nvmlDeviceSetPowerManagementLimit")
    assert "errors" not in nvml.__all__


@pytest.mark.fresh
@under(SIM.but(DIPU_DEVICE_COUNT=3))
def test_program_can_look_at_every_card_and_then_choose_one():
    import pynvml

    with pytest.raises(pynvml.NVMLError_Uninitialized):
        pynvml.nvmlDeviceGetCount()
    pynvml.nvmlInit()
    handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(3)]
    assert all(pynvml.nvmlDeviceGetMemoryInfo(each).free > 0 for each in handles)
    os.environ["CUDA_VISIBLE_DEVICES"] = "2"
    kept = torch.ones(1, device="cuda:0")  # noqa: F841
    assert (cuda.device_count(), pynvml.nvmlDeviceGetCount()) == (1, 3)
    users = [[p.pid for p in pynvml.nvmlDeviceGetComputeRunningProcesses(each)] for each in handles]
    assert [os.getpid() in each for each in users] == [False, False, True]
    assert cuda.list_gpu_processes(0).startswith("GPU:2\n")
    assert cuda._get_pynvml_handler(0) == handles[2]
    assert pynvml.nvmlDeviceGetUUID(handles[2]) == f"GPU-{cuda.get_device_properties(0).uuid}"


@pytest.mark.fresh
@under(SIM)
def test_sim_is_busy_while_its_kernels_run():
    def wait_for(is_reached):
        while not is_reached(cuda.utilization()):
            threading.Event().wait(0.01)

    assert cuda.utilization() == 0
    cuda._sleep(10**9)
    done = cuda.current_stream().record_event()
    wait_for(lambda percent: percent > 0 or done.query())
    assert cuda.utilization() > 0 == cuda.utilization(1)


@under(SIM)
def test_sleep_is_work_on_the_stream():
    stream = cuda.Stream()
    with held(stream), cuda.stream(stream):
        launches = _C.launches_of(lambda: cuda._sleep(1000))
    assert [(each["kind"], each["op"]) for each in launches] == [("kernel", "dipu::delay")]


@under(on_vendor("broken", BROKEN_BASE=LIBRARY, BROKEN_FLAW="loses_sensors"))
def test_sensor_that_fails_is_a_warning():
    with pytest.warns(RuntimeWarning, match="fell off the bus"):
        assert cuda.temperature() == 0


def test_host_reads_linuxs_sensors_in_nvmls_units(tmp_path):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    def ticks(busy, idle):
        cores = [f"cpu{core} {busy} 0 0 {idle} 0 0 0 0" for core in os.sched_getaffinity(0)]
        return {"proc/stat": "\n".join(["cpu  9 9 9 9", *cores, "cpu9999 1 0 0 0", "intr 5"])}

    package, core = "sys/class/powercap/intel-rapl:0", "sys/class/powercap/intel-rapl:0:0"
    write(ticks(100, 100) | {"proc/cpuinfo": "cpu MHz\t\t: 2450.7"})
    write({"sys/class/hwmon/hwmon0/name": "nvme", "sys/class/hwmon/hwmon0/temp1_input": 80000})
    write({"sys/class/hwmon/hwmon1/name": "coretemp"})
    write({f"sys/class/hwmon/hwmon1/temp{n}_input": 50500 + 1000 * n for n in (1, 2)})
    write({f"{package}/name": "package-0", f"{package}/energy_uj": 9_000_000})
    write({f"{package}/max_energy_range_uj": 10_000_000})
    write({f"{package}/constraint_0_power_limit_uw": 125_000_000})
    write({f"{core}/name": "core", f"{core}/energy_uj": 4_000_000})

    def program():
        import pynvml

        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByIndex(0)
        write(ticks(130, 110))
        assert (cuda.utilization(), cuda.temperature(), cuda.clock_rate()) == (75, 52, 2450)
        write({"sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq": 3_100_000})
        assert cuda.clock_rate() == 3100
        assert pynvml.nvmlDeviceGetEnforcedPowerLimit(card) == 125_000
        assert pynvml.nvmlDeviceGetTotalEnergyConsumption(card) == 9000
        write({f"{package}/energy_uj": 2_000_000})  # It has wrapped around.
        assert pynvml.nvmlDeviceGetTotalEnergyConsumption(card) == 12_000

    HOST.call(program, DIPU_HOST_SYSTEM_ROOT=tmp_path)


REAL_PYNVML = PROGRAMS.parent / "monitoring" / "installed"


@pytest.mark.slow
@pytest.mark.parametrize(("is_supplied", "answer"), [("true", "2 3"), ("false", "12")])
def test_real_pynvml_that_was_imported_first_answers_for_the_vendor(is_supplied, answer):
    variables = {"PYTHONPATH": str(REAL_PYNVML), "DIPU_SUPPLY_LIBRARIES": is_supplied}
    command = [sys.executable, REAL_PYNVML / "program.py"]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.stdout.strip() == answer, result.stderr
    assert result.stderr.count("dipu's own pynvml") == (is_supplied == "true")
