"""For the mode where tensors say "dipu" and programs still say "cuda"."""

from collections.abc import Callable
from typing import Any

import torch

from torch_dipu._cuda.dipu_names import is_dipu
from torch_dipu._cuda.replacement import Replacement

_cuda_device_index = torch.cuda._get_device_index


def _get_device_index(device: Any, optional: bool = False, allow_cpu: bool = False) -> int:
    if isinstance(device, str | torch.device) and torch.device(device).type == "dipu":
        device = torch.device("cuda", torch.device(device).index)
    return _cuda_device_index(device, optional, allow_cpu)


def _for_both_types(setter: Callable[..., None]) -> Callable[..., None]:
    def set_both(*args: Any) -> None:
        setter(*args)
        if len(args) == 1 or args[0] == "cuda":  # CUDA is meant where no type is given.
            setter("dipu", args[-1])

    return set_both


_INDEX = "It refuses dipu devices."
_AUTOCAST = "Autocast for CUDA must reach dipu tensors."

REPLACEMENTS = [
    Replacement("torch.cuda._get_device_index", _get_device_index, _INDEX),
    Replacement("torch.cuda._utils._get_device_index", _get_device_index, _INDEX),
    Replacement("torch.cuda.memory._get_device_index", _get_device_index, _INDEX),
    Replacement(
        "torch.set_autocast_enabled", _for_both_types(torch.set_autocast_enabled), _AUTOCAST
    ),
    Replacement("torch.set_autocast_dtype", _for_both_types(torch.set_autocast_dtype), _AUTOCAST),
    Replacement("torch.Tensor.is_cuda", is_dipu, "It is true under DIPU."),
    Replacement("torch.UntypedStorage.is_cuda", is_dipu, "It is true under DIPU."),
]
