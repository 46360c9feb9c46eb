"""dipu's own implementations of libraries, under the names that programs import."""

import sys

from torch_dipu import _C
from torch_dipu._runtime import native_cuda
from torch_dipu._runtime.identity import MOCKS_CUDA
from torch_dipu._supplied.finder import Finder


def install() -> None:
    """Does nothing where "cuda" is NVIDIA's own, since the real libraries can work there."""
    if MOCKS_CUDA and not native_cuda.is_active() and _C.setting("DIPU_SUPPLY_LIBRARIES"):
        sys.meta_path.insert(0, Finder())
        _take_over_real_pynvml()


def _take_over_real_pynvml() -> None:
    pynvml = sys.modules.get("pynvml")
    if hasattr(pynvml, "_nvmlGetFunctionPointer") and not _C.vendor().has_native_cuda:
        from torch_dipu._supplied.nvml.real_library import take_over

        take_over(pynvml)
