import torch

import torch_dipu
from tests.support.set_ups import SIM, slow, under
from torch_dipu import NativeMemoryFormat

DEVICE = torch_dipu.diputype
# `host` has no tiled formats, so the tests run on `sim`. These also run on the other device type.
in_both_modes = under(
    SIM, slow(SIM.but("sim, separate, no kernels", DIPU_MOCK_CUDA=0, DIPU_SIM_GROUPS="-kernels"))
)


def cast(tensor, name):
    return torch_dipu.native_memory_format_cast(tensor, NativeMemoryFormat[name])


def format_of(tensor):
    return torch_dipu.get_native_memory_format(tensor).name


def sample(name="FRACTAL_NZ", shape=None):
    """Values on the CPU, and the same in that format. By default, the tiles have padding."""
    shape = shape or ((3, 18, 2, 3, 2) if name in ("NDC1HWC0", "FRACTAL_Z_3D") else (3, 18, 2, 4))
    values = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))
    return values, cast(values.to(DEVICE), name)
