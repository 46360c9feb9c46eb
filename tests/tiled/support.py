from pathlib import Path

import torch

import torch_dipu
from tests.support.processes import forked_code
from torch_dipu import NativeMemoryFormat

DEVICE = torch_dipu.diputype


def cast(tensor, name):
    return torch_dipu.native_memory_format_cast(tensor, NativeMemoryFormat[name])


def format_of(tensor):
    return torch_dipu.get_native_memory_format(tensor).name


def sample(name="FRACTAL_NZ", shape=None):
    """Values on the CPU, and the same in that format. By default, the tiles have padding."""
    shape = shape or ((3, 18, 2, 3, 2) if name in ("NDC1HWC0", "FRACTAL_Z_3D") else (3, 18, 2, 4))
    values = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))
    return values, cast(values.to(DEVICE), name)


def run_in_child(modules, *options, **variables):
    """Runs modules of this folder with pytest, in a child that is on `sim` by default."""
    paths = [str(Path(__file__).with_name(f"{module}.py")) for module in modules]
    arguments = ["--noconftest", "-n0", "-q", "-pno:cacheprovider", *options, *paths]
    code = f"import pytest; raise SystemExit(pytest.main({arguments}))"
    assert " passed" in forked_code(code, **{"DIPU_VENDOR": "sim"} | variables).stdout
