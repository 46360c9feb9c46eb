"""A vendor's conversions to and from its tilings."""

import itertools
from collections.abc import Sequence

import torch

from torch_dipu import _C
from torch_dipu._conform.events import VerdictError, tell
from torch_dipu._conform.tiles import TILES
from torch_dipu.dipu.formats import NativeMemoryFormat, native_memory_format_cast
from torch_dipu.dipu.utils import get_native_storage

_DTYPES = {1: torch.int8, 5: torch.float16, 6: torch.float32, 15: torch.bfloat16}
_IMAGES, _VOLUMES = [(2, 32, 4, 4), (17, 5, 3, 2)], [(2, 32, 2, 2, 2), (17, 5, 3, 1, 2)]
_SHAPES: dict[str, Sequence[Sequence[int]]] = {
    "NC1HWC0": _IMAGES,
    "FRACTAL_Z": _IMAGES,
    "FRACTAL_NZ": [(32, 64), (17, 35), (3, 5, 40)],
    "NDC1HWC0": _VOLUMES,
    "FRACTAL_Z_3D": _VOLUMES,
}


def _try_conversion(tiling: NativeMemoryFormat, dtype: torch.dtype, shape: Sequence[int]) -> None:
    case = f"a {dtype} tensor of shape {shape} to {tiling.name}"
    tell("doing", f"converting {case}")
    values = torch.randint(1, 100, shape).to(dtype)
    tiled = native_memory_format_cast(values.cuda(), tiling)
    if not torch.equal(get_native_storage(tiled).cpu(), TILES[tiling.name](values)):
        raise VerdictError(
            "differs", f"converting {case} gave other tiles, or padding that is not 0"
        )
    if not torch.equal(native_memory_format_cast(tiled, NativeMemoryFormat.ND).cpu(), values):
        raise VerdictError("differs", f"converting {case} and back changed its values")


def check_conversions(offered: Sequence[Sequence[str]]) -> str:
    """`offered` has the numbers of each tiling and dtype that the vendor supports."""
    pairs = [(NativeMemoryFormat(int(tiling)), _DTYPES[int(dtype)]) for tiling, dtype in offered]

    def convert_all() -> None:
        for tiling, dtype in pairs:
            if dtype.itemsize > 1 or tiling == NativeMemoryFormat.FRACTAL_NZ:
                for shape in _SHAPES[tiling.name]:
                    _try_conversion(tiling, dtype, shape)

    launches = _C.launches_of(convert_all)
    if not any(launch["kind"] == "kernel" for launch in launches):
        raise VerdictError("absent", "it leaves every conversion to the CPU")
    return ", ".join(tiling.name for tiling, _ in itertools.groupby(pair[0] for pair in pairs))
