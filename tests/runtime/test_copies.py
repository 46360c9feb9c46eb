"""Copies between every pair of memories agree with the CPU's, on any vendor."""

import contextlib
import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.set_ups import HOST, algorithm, slow, under
from tests.vendors.ascend.set_ups import ASCEND
from tests.vendors.sim.set_ups import THREE_DEVICES

TWO_DEVICES = [HOST, slow(HOST.but(DIPU_FORCE_FALLBACK_P2P_COPY=1)), slow(ASCEND)]
THREE = [
    THREE_DEVICES,
    slow(THREE_DEVICES.but(DIPU_SIM_GROUPS="none")),
    slow(
        THREE_DEVICES.but(
            "sim without rows or pinned memory",
            DIPU_SIM_GROUPS="-rows,-pinned",
            DIPU_SIM_SEED=1,
            **algorithm("BF"),
        )
    ),
]
pytestmark = [
    under(*TWO_DEVICES, *THREE),
    pytest.mark.filterwarnings("ignore:Casting complex values to real"),
]

DEVICES = ["cuda:0", "cuda:1"]
PAIRS = list(itertools.product(["pageable", "pinned", *DEVICES], repeat=2))
PAIRS = [pair for pair in PAIRS if set(pair) & set(DEVICES)]
# A third device is there to be no peer of the first.
STRANGERS = [("cuda:0", "cuda:2"), ("cuda:2", "cuda:0")]
DTYPES = st.sampled_from(
    [torch.float32, torch.bfloat16, torch.float64, torch.uint8, torch.bool, torch.complex64]
)
# Some have more runs than are queued one by one, and some have runs long enough to be.
SHAPES = st.lists(st.integers(0, 5), max_size=4) | st.sampled_from([[40, 3], [33, 2**13]])


@st.composite
def layouts(draw, shape):
    """Arguments of `as_strided` for a view that may have gaps, in any order of dimensions."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(draw(st.permutations(range(len(shape))))):
        step = step * draw(st.sampled_from([1, 1, 2])) + draw(st.sampled_from([0, 0, 0, 1]))
        strides[dim] = step
        step *= max(shape[dim], 1)
    return shape, strides, draw(st.integers(0, 9))


@st.composite
def copies(draw):
    """The layout and dtype of a destination, and those of a source that broadcasts to it."""
    shape = draw(SHAPES)
    written, dtype = draw(layouts(shape)), draw(DTYPES)
    smaller = [draw(st.sampled_from([size, size, 1])) for size in shape[draw(st.integers(0, 1)) :]]
    read = draw(st.just(written) | layouts(shape) | layouts(smaller))
    return (written, dtype), (read, draw(st.just(dtype) | DTYPES))


def storage_for(layout, dtype, first):
    shape, strides, offset = layout
    length = offset + sum(size * stride for size, stride in zip(shape, strides, strict=True)) + 3
    values = (torch.arange(length) * 7 % 101 + first).to(dtype)
    return values * (1 + 2j) if dtype.is_complex else values


def moved(tensor, place):
    """On a device, the values are still on their way when this returns."""
    if place == "pageable":
        return tensor.clone()
    pinned = tensor.pin_memory()
    return pinned if place == "pinned" else pinned.to(place, non_blocking=True)


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(copies(), st.booleans(), st.booleans(), st.booleans())
def check_copies(to, source, copy, non_blocking, conjugates, on_side_streams):
    (written, dtype), (read, source_dtype) = copy
    expected, values = storage_for(written, dtype, 120), storage_for(read, source_dtype, 0)

    def run(destination, origin):
        view = origin.as_strided(*read)
        destination.as_strided(*written).copy_(view.conj() if conjugates else view, non_blocking)

    with contextlib.ExitStack() as streams:
        for device in range(torch.cuda.device_count()) if on_side_streams else []:
            streams.enter_context(torch.cuda.Stream(device))
        destination, origin = moved(expected, to), moved(values, source)
        run(destination, origin)
        if origin.is_cuda:  # Later work must not overtake the copy.
            origin.copy_(torch.zeros_like(values).pin_memory(), non_blocking=True)
        if non_blocking and to == "pinned":
            torch.cuda.current_stream(source).synchronize()
        result = destination.to("cpu", copy=True)
    run(expected, values)
    assert torch.equal(result, expected)


@pytest.mark.parametrize(("to", "source"), PAIRS)
def test_copy_agrees_with_the_cpu(to, source):
    check_copies(to, source)


@under(*THREE)
@pytest.mark.parametrize(("to", "source"), STRANGERS)
def test_copy_between_devices_that_are_no_peers_agrees_with_the_cpu(to, source):
    check_copies(to, source)


def test_copy_longer_than_the_staging_pool():
    values = torch.arange(7 * 2**20 + 1, dtype=torch.int32)
    for to in range(1, torch.cuda.device_count()):
        assert torch.equal(values.cuda().to(to).cpu(), values)


@pytest.mark.parametrize("device", ["cpu", *DEVICES, "the last"])
def test_bad_copies_raise_as_on_the_cpu_and_write_nothing(device):
    device = torch.cuda.device_count() - 1 if device == "the last" else device
    target, source = torch.zeros(2, 3, device="cuda"), torch.ones(2, 3, device=device)
    with pytest.raises(RuntimeError, match="must match the size"):
        target.copy_(source.t())
    with pytest.raises(RuntimeError, match="more than one element of the written-to tensor"):
        target[:1].expand(2, 3).copy_(source)
    freed = torch.ones(2, 3, device="cuda")
    freed.untyped_storage().resize_(0)
    for destination, origin in [(freed, source), (source, freed)]:
        with pytest.raises(RuntimeError, match="Was the storage freed or resized"):
            destination.copy_(origin)
    assert (target.sum().item(), source.sum().item()) == (0, math.prod(source.shape))
