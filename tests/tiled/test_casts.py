"""Casts, their bytes, and DIPU's names for them."""

import copy
import io

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_dipu
from tests.support.set_ups import HOST, SIM, slow, under
from tests.tiled.support import DEVICE, cast, format_of, sample
from tests.vendors.ascend.set_ups import CONVERTERS
from torch_dipu import NativeMemoryFormat
from torch_dipu._conform.tiles import TILES
from torch_dipu.dipu.utils import AscendFormatTensor, ascend_format_cast, get_native_storage

pytestmark = under(SIM)

also_on_ascend = under(SIM, *map(slow, CONVERTERS.values()))

WIDE = [torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int16]
BYTES = [torch.int8, torch.uint8, torch.float8_e4m3fn]
INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32}
BLOCKED = st.sampled_from([1, 2, 15, 16, 17, 31, 32, 33, 50, 0])
SMALL = st.sampled_from([1, 2, 3, 4, 0])


@st.composite
def shapes(draw, name):
    if name in ("NDC1HWC0", "FRACTAL_Z_3D"):
        return draw(st.tuples(BLOCKED, BLOCKED, SMALL, SMALL, SMALL))
    rank = draw(st.sampled_from([4, 2, 3, 1, 0]))
    sizes = draw(st.tuples(BLOCKED, BLOCKED, SMALL, SMALL))[:rank]
    return sizes[::-1] if name == "FRACTAL_NZ" else sizes


@also_on_ascend
@pytest.mark.parametrize("name", TILES)
@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(data=st.data())
def test_bytes_agree_with_the_reference_and_round_trip(name, data):
    shape = data.draw(shapes(name))
    dtype = data.draw(st.sampled_from(WIDE + BYTES if name == "FRACTAL_NZ" else WIDE))
    order = data.draw(st.permutations(range(len(shape))))
    integer = INTEGERS[dtype.itemsize]
    # Every bit pattern, NaNs included, with the dimensions in any order in memory.
    bits = torch.empty_permuted(shape, order, dtype=integer)
    bits.random_(torch.iinfo(integer).min, None, generator=torch.Generator().manual_seed(0))

    tiled = cast(bits.to(DEVICE).view(dtype), name)
    assert (format_of(tiled), tiled.shape, tiled.dtype) == (name, shape, dtype)
    assert torch.equal(get_native_storage(tiled).cpu().view(integer), TILES[name](bits))
    back = cast(tiled, data.draw(st.sampled_from(["ND", "NCHW", "NCDHW"])))
    assert torch.equal(back.view(integer).cpu(), bits)


@pytest.mark.parametrize(
    ("name", "logical", "stored"),
    [
        ("NC1HWC0", (2, 17, 3, 5), (2, 2, 3, 5, 16)),
        ("FRACTAL_Z", (33, 17, 3, 5), (30, 3, 16, 16)),
        ("FRACTAL_NZ", (2, 33, 17), (2, 2, 3, 16, 16)),
        ("NDC1HWC0", (2, 17, 4, 3, 5), (2, 4, 2, 3, 5, 16)),
        ("FRACTAL_Z_3D", (33, 17, 4, 3, 5), (120, 3, 16, 16)),
    ],
)
def test_storage_has_ascends_shape(name, logical, stored):
    assert get_native_storage(sample(name, logical)[1]).shape == stored


def test_one_tiled_format_casts_to_another_and_a_cast_to_the_same_does_nothing():
    values, tiled = sample("NC1HWC0")
    assert cast(tiled, "NC1HWC0") is tiled
    assert torch.equal(
        get_native_storage(cast(tiled, "FRACTAL_Z")).cpu(), TILES["FRACTAL_Z"](values)
    )


@pytest.mark.parametrize("name", ["ND", "NCHW", "NCDHW"])
def test_base_formats_give_an_ordinary_tensor(name):
    values, tiled = sample()
    plain = cast(tiled, name)
    assert format_of(plain) == name
    assert torch.equal(plain[1].transpose(0, 2).cpu(), values[1].transpose(0, 2))


@also_on_ascend
def test_cast_reads_views_and_lazy_negation():
    values = torch.randn(20, 3)
    source = torch._neg_view(values.to(DEVICE)[2:, :1].expand(18, 5))
    assert torch.equal(cast(source, "FRACTAL_NZ").cpu(), -values[2:, :1].expand(18, 5))


@pytest.mark.parametrize(
    ("make", "name", "cause"),
    [
        (lambda x: x.cpu(), "FRACTAL_NZ", "Move it to the device"),
        (lambda x: x.cpu(), "ND", "Move it to the device"),
        (lambda x: x.to_sparse(), "FRACTAL_NZ", "Make it dense"),
        (lambda x: x.double(), "FRACTAL_NZ", "1, 2 or 4 bytes, not 8"),
        (lambda x: x.char(), "NC1HWC0", "of 2 or 4 bytes, not 1"),
        (lambda x: x, "NDC1HWC0", "5 dimensions, not 2"),
        (lambda x: x[None, None, None], "FRACTAL_Z", "up to 4 dimensions, not 5"),
        (lambda x: x[0, 0].expand(2**60, 1, 1), "FRACTAL_NZ", "overflow"),
        (lambda x: x, "NHWC", "sim lacks the format NHWC"),
        (lambda x: x, "UNDEFINED", "sim lacks the format UNDEFINED"),
    ],
)
def test_impossible_cast_names_the_cause(make, name, cause):
    tensor = make(torch.ones(2, 3, device=DEVICE))
    with pytest.raises(RuntimeError, match=cause):
        cast(tensor, name)


def test_a_format_may_be_a_number_and_nothing_else():
    tensor = torch.ones(2, 3, device=DEVICE)
    assert format_of(torch_dipu.native_memory_format_cast(tensor, 29)) == "FRACTAL_NZ"
    with pytest.raises(ValueError, match="28 is not a valid NativeMemoryFormat"):
        torch_dipu.native_memory_format_cast(tensor, 28)
    with pytest.raises(TypeError, match="FRACTAL_NZ, but got 'ND'"):
        torch_dipu.native_memory_format_cast(tensor, "ND")


def test_memory_counts_the_padding_and_is_given_back():
    source = torch.ones(1, 64, device=DEVICE)
    before = torch_dipu.memory_allocated()
    tiled = cast(source, "FRACTAL_NZ")
    assert torch_dipu.memory_allocated() - before == 16 * 64 * 4
    tiled.add_(tiled.clone()).cpu()
    del tiled
    assert torch_dipu.memory_allocated() == before


def test_ascend_format_cast_wraps_only_fractal_nz():
    values = torch.randn(3, 18)
    wrapped = ascend_format_cast(values.to(DEVICE), NativeMemoryFormat.FRACTAL_NZ)
    assert type(wrapped) is AscendFormatTensor and type(wrapped.elem) is torch.Tensor
    assert format_of(wrapped) == format_of(wrapped.elem) == "FRACTAL_NZ"
    with pytest.raises(RuntimeError, match="view ops do not support FRACTAL_NZ"):
        wrapped.transpose(0, 1)
    doubled = wrapped * 2
    assert type(doubled) is AscendFormatTensor
    assert torch.equal(doubled.t().cpu(), values.t() * 2)
    for format in (NativeMemoryFormat.ND, NativeMemoryFormat.NC1HWC0):
        assert type(ascend_format_cast(wrapped, format)) is torch.Tensor


def test_wrapped_parameter_trains_copies_and_saves():
    values = torch.randn(3, 18)
    weight = torch.nn.Parameter(ascend_format_cast(values.to(DEVICE), 29))
    torch.nn.functional.linear(torch.ones(2, 18, device=DEVICE), weight).sum().backward()
    assert torch.equal(weight.grad.cpu(), torch.full((3, 18), 2.0))
    twin = copy.deepcopy(weight)
    assert isinstance(twin, torch.nn.Parameter) and format_of(twin) == "FRACTAL_NZ"
    torch.save(weight, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location="cpu")
    assert type(loaded) is torch.nn.Parameter and torch.equal(loaded, values)


@under(HOST)
def test_a_vendor_without_formats_has_only_the_base_ones():
    tensor = torch.ones(2, 3, device="cuda")
    assert format_of(tensor) == "ND" and format_of(cast(tensor, "NCHW")) == "NCHW"
    with pytest.raises(RuntimeError, match="FRACTAL_NZ: dipu's vendor host has no tiled formats"):
        cast(tensor, "FRACTAL_NZ")
