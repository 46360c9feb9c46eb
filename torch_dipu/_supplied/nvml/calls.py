"""The calls, under pynvml's names and with its parameters.

What every NVIDIA card answers, so that programs ask without a guard, is 0 where the vendor lacks
it. The rest is "not supported".
"""

import operator
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import torch

from torch_dipu import _C
from torch_dipu._properties import DeviceProperties, card_uuid
from torch_dipu._runtime import cards
from torch_dipu._runtime.cards import Reading
from torch_dipu._supplied.nvml import errors, values
from torch_dipu._supplied.nvml.values import c_nvmlDevice_t as _Handle

# The driver that came with this NVML. Programs compare the numbers.
_NVML_VERSION = "12.575.51"
_DRIVER_VERSION = "575.51.03"
_BUS_ID = re.compile(r"(?:([0-9a-f]+):)?([0-9a-f]+):([0-9a-f]+)(?:\.[0-9a-f])?", re.IGNORECASE)
_CLOCKS = {
    values.NVML_CLOCK_GRAPHICS: (Reading.CLOCK, Reading.MAX_CLOCK),
    values.NVML_CLOCK_SM: (Reading.CLOCK, Reading.MAX_CLOCK),
    values.NVML_CLOCK_MEM: (Reading.MEMORY_CLOCK, Reading.MAX_MEMORY_CLOCK),
}

_users: list[None] = []  # One for each nvmlInit that has had no nvmlShutdown.


def _require_init() -> None:
    if not _users:
        raise errors.NVMLError_Uninitialized()


def _card_of(handle: _Handle) -> int:
    _require_init()
    if not isinstance(handle, _Handle):
        raise errors.NVMLError_InvalidArgument()
    return handle.card


def _or_zero(handle: _Handle, reading: _C.Reading) -> int:
    return cards.read(_card_of(handle), reading) or 0


def _or_unsupported(handle: _Handle, reading: _C.Reading) -> int:
    if (figure := cards.read(_card_of(handle), reading)) is None:
        raise errors.NVMLError_NotSupported()
    return figure


def _text(given: str | bytes) -> str:
    return os.fsdecode(given).strip()


def _handle_where(matches: Callable[[_Handle], bool]) -> _Handle:
    for handle in map(_Handle, range(nvmlDeviceGetCount())):
        if matches(handle):
            return handle
    raise errors.NVMLError_NotFound()


def _bus_numbers(bus_id: str) -> list[int] | None:
    found = _BUS_ID.fullmatch(bus_id)
    return [int(each, 16) for each in found.groups("0")] if found else None


# ---- The system ----


def nvmlInit() -> None:
    try:
        _C.card_count()
    except RuntimeError as error:
        raise errors.NVMLError_DriverNotLoaded() from error
    _users.append(None)


def nvmlInitWithFlags(flags: int) -> None:
    nvmlInit()


def nvmlShutdown() -> None:
    try:
        _users.pop()
    except IndexError:
        raise errors.NVMLError_Uninitialized() from None


def nvmlSystemGetNVMLVersion() -> str:
    return _NVML_VERSION


def nvmlSystemGetDriverVersion() -> str:
    """`dipu smi --json` has the vendor's own, which NVIDIA's numbering would misread."""
    is_nvidias = nvmlDeviceGetCount() > 0 and _C.vendor().has_native_cuda
    return (is_nvidias and cards.describe(0)["driver_version"]) or _DRIVER_VERSION


def nvmlSystemGetCudaDriverVersion() -> int:
    major, minor = (torch.version.cuda or "12.9").split(".")[:2]
    return 1000 * int(major) + 10 * int(minor)


def nvmlSystemGetProcessName(pid: int) -> str:
    _require_init()
    try:
        return os.fsdecode(Path(f"/proc/{pid:d}/cmdline").read_bytes().partition(b"\0")[0])
    except OSError:
        raise errors.NVMLError_NotFound() from None


# ---- Finding a card ----


def nvmlDeviceGetCount() -> int:
    _require_init()
    return _C.card_count()


def nvmlDeviceGetHandleByIndex(index: int) -> _Handle:
    if not 0 <= operator.index(index) < nvmlDeviceGetCount():
        raise errors.NVMLError_InvalidArgument()
    return _Handle(operator.index(index))


def nvmlDeviceGetHandleByUUID(uuid: str | bytes) -> _Handle:
    return _handle_where(lambda handle: nvmlDeviceGetUUID(handle) == _text(uuid))


def nvmlDeviceGetHandleByPciBusId(pciBusId: str | bytes) -> _Handle:
    if (wanted := _bus_numbers(_text(pciBusId))) is None:
        raise errors.NVMLError_InvalidArgument()
    return _handle_where(lambda handle: _bus_numbers(nvmlDeviceGetPciInfo(handle).busId) == wanted)


# ---- What a card is ----


def nvmlDeviceGetIndex(handle: _Handle) -> int:
    return _card_of(handle)


def nvmlDeviceGetMinorNumber(handle: _Handle) -> int:
    return _card_of(handle)


def nvmlDeviceGetName(handle: _Handle) -> str:
    return cards.describe(_card_of(handle))["name"]


def nvmlDeviceGetUUID(handle: _Handle) -> str:
    return f"GPU-{card_uuid(_card_of(handle))}"


def nvmlDeviceGetPciInfo(handle: _Handle) -> values.nvmlPciInfo_t:
    """A card that is on no bus is given the bus with its own number."""
    card = _card_of(handle)
    domain, bus, device = _bus_numbers(cards.describe(card)["bus_id"]) or (0, card, 0)
    place = f"{bus:02X}:{device:02X}.0"
    return values.nvmlPciInfo_t(
        f"{domain:08X}:{place}", f"{domain:04X}:{place}", domain, bus, device
    )


def nvmlDeviceGetCudaComputeCapability(handle: _Handle) -> tuple[int, int]:
    _card_of(handle)
    return DeviceProperties.major, DeviceProperties.minor


def nvmlDeviceGetComputeMode(handle: _Handle) -> int:
    _card_of(handle)
    return values.NVML_COMPUTEMODE_DEFAULT


def nvmlDeviceGetCpuAffinity(handle: _Handle, cpuSetSize: int) -> list[int]:
    """Words of 64 bits, with all CPUs that the process may use now. dipu does its own binding."""
    _card_of(handle)
    mask = sum(1 << cpu for cpu in os.sched_getaffinity(0))
    return [(mask >> 64 * word) % 2**64 for word in range(cpuSetSize)]


# ---- What it is doing ----


def nvmlDeviceGetMemoryInfo(handle: _Handle, version: int | None = None) -> values.c_nvmlMemory_t:
    total, used = cards.memory(_card_of(handle))
    if version and version != values.nvmlMemory_v2:
        raise errors.NVMLError_ArgumentVersionMismatch()
    record = values.c_nvmlMemory_v2_t if version else values.c_nvmlMemory_t
    return record(total=total, free=total - used, used=used)


def nvmlDeviceGetUtilizationRates(handle: _Handle) -> values.c_nvmlUtilization_t:
    return values.c_nvmlUtilization_t(
        _or_zero(handle, Reading.BUSY), _or_zero(handle, Reading.MEMORY_BUSY)
    )


def nvmlDeviceGetTemperature(handle: _Handle, sensor: int) -> int:
    if sensor != values.NVML_TEMPERATURE_GPU:
        raise errors.NVMLError_InvalidArgument()
    return _or_zero(handle, Reading.TEMPERATURE)


def nvmlDeviceGetTemperatureV(handle: _Handle, sensor: int, version: int | None = None) -> int:
    return nvmlDeviceGetTemperature(handle, sensor)


def nvmlDeviceGetPowerUsage(handle: _Handle) -> int:
    return _or_zero(handle, Reading.POWER)


def nvmlDeviceGetEnforcedPowerLimit(handle: _Handle) -> int:
    return _or_unsupported(handle, Reading.POWER_LIMIT)


def nvmlDeviceGetTotalEnergyConsumption(handle: _Handle) -> int:
    return _or_unsupported(handle, Reading.ENERGY)


def nvmlDeviceGetFanSpeed(handle: _Handle) -> int:
    return _or_unsupported(handle, Reading.FAN)


def nvmlDeviceGetClockInfo(handle: _Handle, type: int) -> int:
    return _or_zero(handle, _CLOCKS[type][0]) if type in _CLOCKS else _unsupported(handle)


def nvmlDeviceGetClock(handle: _Handle, type: int, id: int) -> int:
    is_current = id == values.NVML_CLOCK_ID_CURRENT
    return nvmlDeviceGetClockInfo(handle, type) if is_current else _unsupported(handle)


def nvmlDeviceGetMaxClockInfo(handle: _Handle, type: int) -> int:
    return _or_unsupported(handle, _CLOCKS[type][1]) if type in _CLOCKS else _unsupported(handle)


def nvmlDeviceGetComputeRunningProcesses(handle: _Handle) -> list[values.c_nvmlProcessInfo_t]:
    return [values.c_nvmlProcessInfo_t(*each) for each in cards.processes(_card_of(handle))]


def nvmlDeviceGetGraphicsRunningProcesses(handle: _Handle) -> list[values.c_nvmlProcessInfo_t]:
    _card_of(handle)
    return []


nvmlSystemGetCudaDriverVersion_v2 = nvmlSystemGetCudaDriverVersion
nvmlDeviceGetPciInfo_v3 = nvmlDeviceGetPciInfo
nvmlDeviceGetPowerManagementLimit = nvmlDeviceGetEnforcedPowerLimit
nvmlDeviceGetComputeRunningProcesses_v2 = nvmlDeviceGetComputeRunningProcesses
nvmlDeviceGetComputeRunningProcesses_v3 = nvmlDeviceGetComputeRunningProcesses
nvmlDeviceGetGraphicsRunningProcesses_v2 = nvmlDeviceGetGraphicsRunningProcesses
nvmlDeviceGetGraphicsRunningProcesses_v3 = nvmlDeviceGetGraphicsRunningProcesses


# ---- What monitors ask of every card, expecting that some lack it ----


def _unsupported(handle: _Handle, *details: object) -> NoReturn:
    _card_of(handle)
    raise errors.NVMLError_NotSupported()


nvmlDeviceGetArchitecture = _unsupported
nvmlDeviceGetBAR1MemoryInfo = _unsupported
nvmlDeviceGetCurrPcieLinkGeneration = _unsupported
nvmlDeviceGetCurrPcieLinkWidth = _unsupported
nvmlDeviceGetCurrentClocksEventReasons = _unsupported
nvmlDeviceGetCurrentClocksThrottleReasons = _unsupported
nvmlDeviceGetDecoderUtilization = _unsupported
nvmlDeviceGetEccMode = _unsupported
nvmlDeviceGetEncoderUtilization = _unsupported
nvmlDeviceGetMaxPcieLinkGeneration = _unsupported
nvmlDeviceGetMaxPcieLinkWidth = _unsupported
nvmlDeviceGetMigMode = _unsupported
nvmlDeviceGetNumGpuCores = _unsupported
nvmlDeviceGetNvLinkState = _unsupported
nvmlDeviceGetP2PStatus = _unsupported
nvmlDeviceGetPcieThroughput = _unsupported
nvmlDeviceGetPerformanceState = _unsupported
nvmlDeviceGetPersistenceMode = _unsupported
nvmlDeviceGetPowerManagementDefaultLimit = _unsupported
nvmlDeviceGetPowerManagementLimitConstraints = _unsupported
nvmlDeviceGetPowerState = _unsupported
nvmlDeviceGetProcessUtilization = _unsupported
nvmlDeviceGetSerial = _unsupported
nvmlDeviceGetTemperatureThreshold = _unsupported
nvmlDeviceGetTotalEccErrors = _unsupported
