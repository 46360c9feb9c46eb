"""Builds the stand-in for NVIDIA's libraries, and has the set-ups over it."""

import functools
from pathlib import Path

import pytest
import torch

from tests.support.processes import ROOT
from tests.support.set_ups import SetUp
from tests.support.stand_ins import build_project

BUILD = ROOT / "build" / "stand-in"
IS_CUDA_WHEEL = (Path(torch.__file__).parent / "lib" / "libtorch_cuda.so").exists()


def build(*targets):
    build_project(ROOT / "tests" / "vendors" / "cuda", BUILD, *targets)


@functools.cache
def variables():
    """What a process needs to run on the stand-in."""
    build("stand_in_runtime" if IS_CUDA_WHEEL else "stand_in_driver")
    library = BUILD / ("libstand_in_runtime.so" if IS_CUDA_WHEEL else "libcuda.so.1")
    return {"LD_PRELOAD": str(library), "DIPU_VENDOR": "cuda"}


def _over_the_stand_in(**given):
    return variables() | {"DIPU_DEVICE_COUNT": None} | given


def _on_a_cuda_wheel(**given):
    if not IS_CUDA_WHEEL:
        pytest.skip("needs a CUDA build of PyTorch")
    return _over_the_stand_in(**given)


THROUGH_VENDOR_H = SetUp("cuda", _over_the_stand_in, DIPU_CUDA_NATIVE_KERNELS=0)
NATIVE = SetUp("native", _on_a_cuda_wheel)  # PyTorch's own kernels, over dipu's allocator.


PAGES = NATIVE.but("pages", DIPU_TORCH_ALLOCATOR_CONF="expandable_segments:True")
_ALLOCATORS = [
    *(NATIVE.but(name, DIPU_DEVICE_MEMCACHING_ALGORITHM=name) for name in ("BF", "BS", "RAW")),
    NATIVE.but("TORCH"),
    NATIVE.but("TORCH with no virtual memory", STAND_IN_VIRTUAL_MEMORY=0),
    PAGES,
    PAGES.but("pages with no peers", STAND_IN_PEERS=0),
    # It shows that the checks and the stand-in ask nothing that PyTorch does not do.
    NATIVE.but("PyTorch's own", DIPU_CUDA_NATIVE_ALLOCATOR=1),
]
ALLOCATORS = {each.name: each for each in _ALLOCATORS}


def allocators(*names, **variables):
    return [ALLOCATORS[name].but(name, **variables) for name in names]
