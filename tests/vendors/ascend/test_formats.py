"""Tiled formats, which CANN converts where it can describe the tiles."""

from functools import partial

import pytest
import torch

import torch_dipu
from tests.tiled.support import sample
from tests.vendors.ascend.controls import counted_calls
from tests.vendors.ascend.set_ups import CONVERTERS
from torch_dipu import _C, NativeMemoryFormat, native_memory_format_cast
from torch_dipu._conform import tiles
from torch_dipu.dipu.utils import get_native_storage

pytestmark = pytest.mark.parametrize(("converter", "set_up"), CONVERTERS.items())

IMAGES, VOLUMES = (3, 17, 2, 5), (2, 18, 2, 3, 2)
CASES = [("FRACTAL_NZ", sizes, True) for sizes in [(17, 33), (2, 5, 20), IMAGES]]
CASES += [("NC1HWC0", IMAGES, True), ("FRACTAL_Z", IMAGES, True)]
CASES += [("NDC1HWC0", VOLUMES, True), ("FRACTAL_Z_3D", VOLUMES, True)]
CASES += [("FRACTAL_NZ", (7,), False), ("NC1HWC0", (3, 4), False)]


def round_trip(values, native, target, made):
    made.append(native_memory_format_cast(values, native))
    target.copy_(made[0])


@pytest.mark.parametrize(("name", "sizes", "suits_cann"), CASES)
def test_a_round_trip_gives_the_documented_tiles(name, sizes, suits_cann, converter):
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
        by_cann = suits_cann and converter != "the CPU"
        assert (calls[converter], len(fallbacks)) == ((2, 0) if by_cann else (0, 2))


@pytest.mark.parametrize("name", tiles.TILES)
def test_formats_are_converted_by_cann_or_on_the_host(name, converter):
    with counted_calls() as calls, torch_dipu.record_fallbacks() as on_cpu:
        values, tiled = sample(name)
        assert torch.equal(tiled.cpu(), values)
    assert torch.equal(get_native_storage(tiled).cpu(), tiles.TILES[name](values))
    assert calls[converter] == (0 if converter == "the CPU" else 2)
    assert on_cpu.total.calls == (2 if converter == "the CPU" else 0)
