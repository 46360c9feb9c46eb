"""What FakeTensor asks PyTorch's CUDA code, so that it predicts what the device returns."""

from collections.abc import Callable
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from torch_dipu._patches.late import LateReplacement
from torch_dipu._patches.replacement import Replacement
from torch_dipu._runtime.identity import DEVICE_TYPE, redirected

_format_for_backend = torch._C._conv_determine_backend_memory_format


def _convolution_format(
    input: torch.Tensor, weight: torch.Tensor, backend: Any
) -> torch.memory_format:
    """The rule of dipu/backend/adapters/convolution.cpp."""
    if input.device.type != DEVICE_TYPE:
        return _format_for_backend(input, weight, backend)
    if input.dtype == torch.float64:
        return torch.contiguous_format
    of_input = suggest_memory_format(input)
    return of_input if of_input != torch.contiguous_format else suggest_memory_format(weight)


def _naming_the_device(construct: Callable[..., Any]) -> Any:
    def construct_on_device(*args: Any, **kwargs: Any) -> Any:
        return construct(*map(redirected, args), **{k: redirected(v) for k, v in kwargs.items()})

    return staticmethod(construct_on_device)


REDIRECTING_LATE_REPLACEMENTS = [
    LateReplacement(
        "torch._subclasses.fake_tensor",
        "FakeTensor.__new__",
        _naming_the_device,
        'A tensor that is made on "cuda" is on "dipu".',
    )
]

REPLACEMENTS = [
    Replacement(
        "torch._C._conv_determine_backend_memory_format",
        _convolution_format,
        "Without cuDNN, it would predict that no convolution keeps channels last.",
    )
]
