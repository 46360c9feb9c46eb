"""What FakeTensor asks PyTorch's CUDA code, so that it predicts what the device returns."""

from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from torch_dipu._cuda.replacement import Replacement
from torch_dipu._identity import DEVICE_TYPE

_format_for_backend = torch._C._conv_determine_backend_memory_format


def _convolution_format(
    input: torch.Tensor, weight: torch.Tensor, backend: Any
) -> torch.memory_format:
    """The rule of dipu/backend/ops/convolution.cpp."""
    if input.device.type != DEVICE_TYPE:
        return _format_for_backend(input, weight, backend)
    if input.dtype == torch.float64:
        return torch.contiguous_format
    of_input = suggest_memory_format(input)
    return of_input if of_input != torch.contiguous_format else suggest_memory_format(weight)


REPLACEMENTS = [
    Replacement(
        "torch._C._conv_determine_backend_memory_format",
        _convolution_format,
        "Without cuDNN, it would predict that no convolution keeps channels last.",
    )
]
