"""torch.cuda.FloatTensor and its kin, which the CPU wheel defines but refuses to use."""

from typing import Any

import torch

from torch_dipu import _C
from torch_dipu._patches.replacement import THIS_WHEEL, Replacement, Wheels

_CUDA_TYPES = [cls for cls in torch._tensor_classes if getattr(cls, "is_cuda", None) is True]
_set_default = torch._C._set_default_tensor_type


def enable() -> None:
    if THIS_WHEEL is Wheels.CPU:
        for cls in _CUDA_TYPES:
            _C.enable_tensor_type(cls)


def _set_default_tensor_type(cls: Any) -> None:
    if cls in _CUDA_TYPES:
        _C.call_with_tensor_type(_set_default, cls)
    else:
        _set_default(cls)


REPLACEMENTS = [
    Replacement(
        "torch._C._set_default_tensor_type",
        _set_default_tensor_type,
        "It refuses CUDA types.",
        Wheels.CPU,
    )
]
