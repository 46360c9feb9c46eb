"""The questions that torch.cuda would put to NVML. A figure that the vendor lacks is 0."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch

from torch_dipu import _C
from torch_dipu._patches.replacement import Replacement
from torch_dipu._runtime import cards
from torch_dipu._runtime.identity import DeviceLike, device_index


def _card_of(device: DeviceLike = None) -> int:
    index, visible = device_index(device), _C.visible_cards()
    if not 0 <= index < len(visible):
        raise RuntimeError(f"device {index} is not visible: there are {len(visible)} devices.")
    return visible[index]


def _reader(reading: _C.Reading) -> Callable[[int], int]:
    return lambda card: cards.read(card, reading) or 0


def _process_list(card: int) -> str:
    lines = [
        f"process {pid:>10d} uses {(used or 0) / 2**20:>12.3f} MB GPU memory"
        for pid, used in cards.processes(card)
    ]
    return "\n".join([f"GPU:{card}", *(lines or ["no processes are running"])])


def _query(name: str, answer: Callable[[int], object]) -> Any:
    @functools.wraps(getattr(torch.cuda, name))
    def query(device: DeviceLike = None) -> object:
        return answer(_card_of(device))

    return query


def _nvml_handle(device: DeviceLike = None) -> object:
    pynvml = importlib.import_module("pynvml")
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByIndex(_card_of(device))


_ANSWERS: dict[str, Callable[[int], object]] = {
    "utilization": _reader(cards.Reading.BUSY),
    "memory_usage": _reader(cards.Reading.MEMORY_BUSY),
    "device_memory_used": lambda card: cards.memory(card).used,
    "temperature": _reader(cards.Reading.TEMPERATURE),
    "power_draw": _reader(cards.Reading.POWER),
    "clock_rate": _reader(cards.Reading.CLOCK),
    "list_gpu_processes": _process_list,
}
_QUERIES = {name: _query(name, answer) for name, answer in _ANSWERS.items()}
_REASON = "NVML describes NVIDIA's GPUs."

REPLACEMENTS = [
    *(Replacement(f"torch.cuda.{name}", query, _REASON) for name, query in _QUERIES.items()),
    Replacement("torch.cuda.memory.list_gpu_processes", _QUERIES["list_gpu_processes"], _REASON),
    Replacement("torch.cuda._get_nvml_device_index", _card_of, _REASON),
    Replacement("torch.cuda._get_pynvml_handler", _nvml_handle, _REASON),
    Replacement("torch.cuda._HAS_PYNVML", True, "Programs take it to say that the queries work."),
]
