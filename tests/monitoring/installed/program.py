"""Takes pynvml's names before dipu is there."""

from pynvml import NVMLError, nvmlDeviceGetCount, nvmlInit, nvmlUnitGetCount

import torch_dipu  # noqa: F401

try:
    nvmlInit()
    print(nvmlDeviceGetCount(), end=" ")
    nvmlUnitGetCount()
except NVMLError as error:
    print(error.value)
