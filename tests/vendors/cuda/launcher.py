"""Builds the stand-in for NVIDIA's libraries, and starts what runs code over it."""

import torch

from tests.support.processes import ROOT
from tests.support.stand_ins import build_project

BUILD = ROOT / "build" / "stand-in"
IS_CUDA_WHEEL = torch.version.cuda is not None


def build(*targets):
    build_project(ROOT / "tests" / "vendors" / "cuda", BUILD, *targets)


def variables():
    """What a process needs to run on the stand-in."""
    build("stand_in_runtime" if IS_CUDA_WHEEL else "stand_in_driver")
    library = BUILD / ("libstand_in_runtime.so" if IS_CUDA_WHEEL else "libcuda.so.1")
    return {"LD_PRELOAD": str(library), "DIPU_VENDOR": "cuda"}
