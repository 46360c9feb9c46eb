"""What the fallback promises, on the CPU's own memory and on memory that must be staged."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.set_ups import HOST, MINIMAL, SIM, under

pytestmark = under(HOST, MINIMAL)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
DEVICES = st.sampled_from(["cpu", "cuda:0", "cuda:1"])
DTYPES = st.sampled_from([torch.float32, torch.float16, torch.int64, torch.complex64])
BUFFER = 400


@st.composite
def layouts(draw, shape):
    """Arguments of `as_strided` for a view with gaps, in any order of dimensions."""
    strides, step = [0] * len(shape), 1
    for dim in draw(st.permutations(range(len(shape)))):
        step *= draw(st.integers(1, 2))
        strides[dim] = step
        step *= max(shape[dim], 1)
    return shape, strides, draw(st.integers(0, 9))


@seeded
@given(st.data(), st.lists(st.integers(0, 3), max_size=3), DEVICES, DEVICES, DTYPES, st.booleans())
def test_copy_agrees_with_the_cpu_and_leaves_gaps(data, shape, to, source, dtype, non_blocking):
    written = data.draw(layouts(shape))
    read = data.draw(layouts([data.draw(st.sampled_from([1, size])) for size in shape]))
    source_dtype = data.draw(st.sampled_from([dtype, torch.int32]))

    def copied(to, source):
        buffer = torch.full((BUFFER,), -1, dtype=dtype, device=to)
        values = torch.arange(BUFFER).to(source, source_dtype).as_strided(*read)
        buffer.as_strided(*written).copy_(values.conj(), non_blocking)
        torch.cuda.synchronize(0), torch.cuda.synchronize(1)
        return buffer.cpu()

    assert torch.equal(copied(to, source), copied("cpu", "cpu"))


@seeded
@given(st.data(), st.lists(st.integers(0, 3), max_size=3))
def test_views_of_one_storage_behave_as_on_the_cpu(data, shape):
    """Overlapping views are left out: the CPU's answer for them is not defined."""
    first, second, out = (data.draw(layouts(shape)) for _ in range(3))

    def result(device):
        buffer = torch.arange(3.0 * BUFFER, device=device)
        a, b, c = (
            buffer.as_strided(size, strides, offset + BUFFER * i)
            for i, (size, strides, offset) in enumerate([first, second, out])
        )
        assert torch.mul(a.add_(b), a, out=c) is c
        return buffer.cpu(), (c - b).stride()

    (got, got_strides), (want, want_strides) = result("cuda:1"), result("cpu")
    assert torch.equal(got, want)
    assert got_strides == want_strides


def test_partial_overlap_raises():
    x = torch.arange(6.0, device="cuda")
    for attempt in (lambda: x[1:].add_(x[:-1]), lambda: x[1:].copy_(x[:-1])):
        with pytest.raises(RuntimeError, match="refer to a single memory location"):
            attempt()
    assert x.tolist() == [0, 1, 2, 3, 4, 5]


def test_out_grows_its_storage_and_other_views_follow():
    base = torch.full((3,), 7.0, device="cuda:1")
    out = base[2:2]
    torch.arange(1000.0, out=out)
    assert (out.device, out.storage_offset(), out[-1].item()) == (base.device, 2, 999)
    assert base.tolist() == [7, 7, 0]


def test_resizing_an_out_that_has_elements_warns():
    with pytest.warns(UserWarning, match="was resized"):
        out = torch.neg(torch.ones(5, device="cuda"), out=torch.ones(2, device="cuda"))
    assert out.tolist() == [-1] * 5


def test_cpu_scalar_is_read_but_never_written():
    scalar, on_device = torch.tensor(2.0), torch.tensor(3.0, device="cuda")
    assert (scalar * on_device).device == on_device.device
    with pytest.raises(RuntimeError, match="found at least two devices, cuda:0 and cpu"):
        scalar.mul_(on_device)
    with pytest.raises(RuntimeError, match="cuda:0 and cuda:1"):
        on_device + on_device.to("cuda:1")


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_fill_value_may_be_on_any_device(device):
    value, target = torch.tensor(7.0, device="cuda:1"), torch.zeros(4, device=device)
    position = torch.arange(4, device=device)
    assert target.index_put_((position[:2],), value).index_fill_(0, position[2:3], value) is target
    assert (target.device, target.tolist()) == (torch.device(device), [7, 7, 7, 0])
    assert target.fill_(value).tolist() == [7] * 4


def test_masked_fill_takes_a_value_of_any_device_but_not_for_a_cpu_tensor():
    value, mask = torch.tensor(7.0, device="cuda:1"), torch.tensor([True, False])
    assert torch.zeros(2, device="cuda:0").masked_fill_(mask.cuda(0), value).tolist() == [7, 0]
    with pytest.raises(RuntimeError, match="same device"):
        torch.zeros(2).masked_fill_(mask, value)


def test_indices_on_another_device_get_cudas_message():
    with pytest.raises(RuntimeError, match=r"same device as the indexed tensor \(cpu\)"):
        torch.ones(2)[torch.tensor([0], device="cuda")]


def test_threads_that_write_interleaved_views_lose_nothing():
    columns = torch.zeros(20_000, 2, device="cuda")
    together = threading.Barrier(2)

    def count(column):
        for _ in range(200):
            together.wait()
            columns[:, column].add_(1)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(count, range(2)))
    assert columns.amin(0).tolist() == [200, 200]


def test_running_statistics_are_updated_though_the_schema_is_silent():
    norm = torch.nn.BatchNorm1d(2, momentum=1.0).cuda()
    norm(torch.tensor([[1.0, 2.0], [3.0, 6.0]], device="cuda"))
    assert norm.running_mean.tolist() == [2, 4]


def test_long_list_with_repeats():
    rows = list(torch.arange(3000.0, device="cuda").view(1000, 3))
    assert torch.equal(torch.cat(rows + rows).cpu(), torch.arange(3000.0).repeat(2))


def test_results_belong_to_the_mode_they_were_made_in():
    x = torch.ones(2, device="cuda")
    with torch.inference_mode():
        assert (x + 1).add_(1).is_inference()
    assert not (x + 1).add_(1).is_inference()


def test_cpu_autocast_does_not_reach_the_cpu_kernel():
    x = torch.ones(1, 2, 4, device="cuda")
    with torch.autocast("cpu"):
        assert torch.conv1d(x, x).dtype == torch.float32


def test_op_of_another_library_falls_back_and_may_keep_its_tensors():
    kept = []

    def remember(x):
        kept.extend([x, x * 2])
        return kept[-1], kept[-1][1:]

    library = torch.library.Library("dipu_test", "FRAGMENT")
    library.define("remember(Tensor x) -> (Tensor, Tensor)")
    library.impl("remember", remember, "CPU")
    whole, tail = torch.ops.dipu_test.remember(torch.arange(3.0, device="cuda:1"))
    torch.full((3,), -1.0, device="cuda:1")  # Would land on the argument's block, were it free.
    tail.zero_()
    assert (whole.device, whole.tolist()) == (torch.device("cuda:1"), [0, 0, 0])
    assert [each.tolist() for each in kept] == [[0, 1, 2], [0, 2, 4]]


def test_op_that_only_nvidia_has_refuses_clearly():
    x = torch.ones(1, 2, 3, device="cuda")
    with pytest.raises(NotImplementedError, match=r"cudnn_affine_grid_generator.*no kernel"):
        torch.ops.aten.cudnn_affine_grid_generator(x, 1, 1, 2, 2)


@under(SIM)
@pytest.mark.parametrize(("kind", "training"), [("bool", False), ("bool?", None), ("int", 0)])
def test_only_atens_norms_spare_their_running_statistics(kind, training):
    with torch.library._scoped_library("own", "DEF") as library:
        library.define(f"count(Tensor(a!) running_sum, {kind} training) -> ()")
        library.impl("count", lambda total, _: [total.add_(1), None][1], "CPU")
        total = torch.zeros(2, device="cuda")
        torch.ops.own.count(total, training)
    assert total.tolist() == [1, 1]
