"""CONVERTER names who should convert the tiles that CANN can describe."""

import os
from functools import partial

import pytest
import torch

from tests.vendors.ascend.controls import counted_calls
from torch_dipu import _C, NativeMemoryFormat, native_memory_format_cast
from torch_dipu._conform import tiles
from torch_dipu.dipu.utils import get_native_storage

CONVERTER = os.environ["CONVERTER"]
IMAGES, VOLUMES = (3, 17, 2, 5), (2, 18, 2, 3, 2)
CASES = [("FRACTAL_NZ", sizes, True) for sizes in [(17, 33), (2, 5, 20), IMAGES]]
CASES += [("NC1HWC0", IMAGES, True), ("FRACTAL_Z", IMAGES, True)]
CASES += [("NDC1HWC0", VOLUMES, True), ("FRACTAL_Z_3D", VOLUMES, True)]
CASES += [("FRACTAL_NZ", (7,), False), ("NC1HWC0", (3, 4), False)]


def round_trip(values, native, target, made):
    made.append(native_memory_format_cast(values, native))
    target.copy_(made[0])


@pytest.mark.parametrize(("name", "sizes", "suits_cann"), CASES)
def test_a_round_trip_gives_the_documented_tiles(name, sizes, suits_cann):
    dtypes = [torch.float16, torch.float32] + [torch.int8] * (name == "FRACTAL_NZ")
    for offset, dtype in enumerate(dtypes):
        whole = torch.randint(1, 100, (offset + torch.Size(sizes).numel(),)).to(dtype)
        values = whole.cuda()[offset:].view(sizes)
        target = whole.cuda().zero_()[offset:].view(sizes)

        native, made = getattr(NativeMemoryFormat, name), []
        with counted_calls() as calls:
            launches = _C.launches_of(partial(round_trip, values, native, target, made))
        fallbacks = [each["op"] for each in launches if each["kind"] == "fallback"]
        assert torch.equal(target.cpu(), values.cpu())
        assert torch.equal(
            get_native_storage(made[0]).cpu(), getattr(tiles, name.lower())(values.cpu())
        )
        by_cann = suits_cann and CONVERTER != "the host"
        assert (calls[CONVERTER], len(fallbacks)) == ((2, 0) if by_cann else (0, 2))
