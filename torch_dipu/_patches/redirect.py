"""For the mode where tensors say "dipu" and programs still say "cuda"."""

from collections.abc import Callable
from typing import Any

import torch

from torch_dipu._patches.dipu_names import is_dipu, to_dipu
from torch_dipu._patches.replacement import Replacement

_cuda_device_index = torch.cuda._get_device_index
_cast_inputs = torch.amp.autocast_mode._cast


def _get_device_index(device: Any, optional: bool = False, allow_cpu: bool = False) -> int:
    if isinstance(device, str | torch.device) and torch.device(device).type == "dipu":
        device = torch.device("cuda", torch.device(device).index)
    return _cuda_device_index(device, optional, allow_cpu)


def _for_both_types(setter: Callable[..., None]) -> Callable[..., None]:
    def set_both(*args: Any) -> None:
        is_ours = len(args) == 1 or args[0] in ("cuda", "dipu")  # With no type, CUDA is meant.
        for device_type in ("cuda", "dipu") if is_ours else args[:1]:
            setter(device_type, args[-1])

    return set_both


def _cast(value: Any, device_type: str, dtype: torch.dtype) -> Any:
    return _cast_inputs(value, "dipu" if device_type == "cuda" else device_type, dtype)


_INDEX = "It refuses dipu devices."
_AUTOCAST = "Autocast for either type must be autocast for both."

REPLACEMENTS = [
    Replacement("torch.cuda._get_device_index", _get_device_index, _INDEX),
    Replacement("torch.cuda._utils._get_device_index", _get_device_index, _INDEX),
    Replacement("torch.cuda.memory._get_device_index", _get_device_index, _INDEX),
    Replacement(
        "torch.set_autocast_enabled", _for_both_types(torch.set_autocast_enabled), _AUTOCAST
    ),
    Replacement("torch.set_autocast_dtype", _for_both_types(torch.set_autocast_dtype), _AUTOCAST),
    Replacement("torch.amp.autocast_mode._cast", _cast, _AUTOCAST),
    Replacement("torch.Tensor.cuda", to_dipu, _INDEX),
    Replacement("torch.Tensor.is_cuda", is_dipu, "It is true under DIPU."),
    Replacement("torch.UntypedStorage.is_cuda", is_dipu, "It is true under DIPU."),
]
