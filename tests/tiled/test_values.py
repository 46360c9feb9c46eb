"""Ops, copies, printing and saving see a tiled tensor's logical value."""

import copy
import io
import multiprocessing
import pickle

import pytest
import safetensors.torch
import torch
import torch.multiprocessing
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

import torch_dipu
from tests.support.set_ups import (
    SIM,
    under,
)
from tests.tiled.support import DEVICE, cast, format_of, in_both_modes, sample
from torch_dipu._conform.tiles import TILES
from torch_dipu.dipu.utils import get_native_storage

pytestmark = under(SIM)

READS = [
    lambda x: x * x + 1,
    lambda x: x.sum(1),
    lambda x: x.softmax(1),
    lambda x: x.sort(1),
    lambda x: torch.cat([x, x], 1),
    lambda x: torch.stack([x, x]),
    lambda x: x[x > 0],
    lambda x: x[[2, 0]],
    lambda x: x.repeat_interleave(2),
    lambda x: torch.einsum("ab...,cb...->ac", x, x),
    lambda x: torch._foreach_mul([x, x], 2),
    lambda x: torch.zeros_like(x),
    lambda x: x.new_tensor([1, 2]),
    lambda x: x.new(2).zero_(),
    lambda x: x.double(),
    lambda x: x.to_sparse().to_dense(),
    lambda x: x.tolist(),
    lambda x: x.max().item(),
]


@pytest.mark.parametrize("name", TILES)
def test_ops_read_the_logical_value(name):
    values, tiled = sample(name)
    for read in READS:
        assert_close(read(tiled), read(values), check_device=False, atol=1e-4, rtol=1e-4)


WRITES = [
    lambda x: x.mul_(x),
    lambda x: x.add_(x.detach()),
    lambda x: x.fill_(3),
    lambda x: x.copy_(torch.arange(float(x.shape[-1]))),
    lambda x: x.copy_(x),
    lambda x: x.index_put_([x > 0], x.new_ones(())),
    lambda x: torch.neg(x, out=x),
    lambda x: torch._foreach_add_([x], [x])[0],
]


@pytest.mark.parametrize("name", TILES)
def test_writes_keep_the_tensor_its_format_and_zero_padding(name):
    for write in WRITES:
        values, tiled = sample(name)
        place, version = tiled.data_ptr(), tiled._version
        assert write(tiled) is tiled
        assert (format_of(tiled), tiled.data_ptr()) == (name, place) and tiled._version > version
        assert torch.equal(get_native_storage(tiled).cpu(), TILES[name](write(values)))


def test_a_write_that_fails_changes_nothing():
    values, tiled = sample()
    with pytest.raises(RuntimeError, match="must match"):
        tiled.copy_(torch.ones(7, device=DEVICE))
    assert torch.equal(tiled.cpu(), values)


def test_batch_norm_updates_tiled_running_statistics():
    inputs = torch.randn(4, 18)
    on_cpu, on_device = torch.nn.BatchNorm1d(18), torch.nn.BatchNorm1d(18).to(DEVICE)
    on_device.running_mean = cast(on_device.running_mean, "NC1HWC0")
    on_cpu(inputs), on_device(inputs.to(DEVICE))
    assert_close(on_device.running_mean.cpu(), on_cpu.running_mean)


@in_both_modes
@pytest.mark.parametrize(
    ("convert", "name"),
    [
        (torch.clone, "NC1HWC0"),
        (copy.deepcopy, "NC1HWC0"),
        (lambda x: x.half(), "NC1HWC0"),
        (lambda x: x.to(f"{DEVICE}:1"), "NC1HWC0"),
        (lambda x: x.to(f"{DEVICE}:1", torch.bfloat16, non_blocking=True), "NC1HWC0"),
        (lambda x: x.double(), "ND"),
        (lambda x: x.contiguous(memory_format=torch.channels_last), "ND"),
        (lambda x: x.clone(memory_format=torch.contiguous_format), "ND"),
    ],
)
def test_a_copy_keeps_the_format_where_it_can(convert, name):
    values, tiled = sample("NC1HWC0")
    result = convert(tiled)
    tiled.zero_()
    assert format_of(result) == name
    assert torch.equal(result.cpu(), values.to(result.dtype))


@pytest.mark.parametrize("device", ["cpu", "pinned", f"{DEVICE}:0", f"{DEVICE}:1"])
def test_copy_into_a_view_with_gaps_and_back(device):
    values, tiled = sample(shape=(17, 18))
    buffer = torch.zeros(18, 34)
    buffer = buffer.pin_memory() if device == "pinned" else buffer.to(device)
    view = buffer[:, ::2].t()
    view.copy_(tiled, non_blocking=True)
    tiled.zero_().copy_(view, non_blocking=True)
    assert torch.equal(tiled.cpu(), values) and torch.equal(view.cpu(), values)
    assert not buffer[:, 1::2].any()


def test_work_on_a_side_stream_is_ordered_by_the_usual_waits():
    values, tiled = sample()
    side = torch_dipu.Stream()
    side.wait_stream(torch_dipu.current_stream())
    with torch_dipu.stream(side):
        twin = tiled.add_(1).clone()
    torch_dipu.current_stream().wait_stream(side)
    twin.record_stream(torch_dipu.current_stream())
    assert torch.equal(twin.cpu(), values + 1)


@in_both_modes
@pytest.mark.parametrize("shape", [(2, 3), (40, 50), (1,)])
def test_printing_shows_the_logical_value(shape):
    values, tiled = sample(shape=shape)
    assert repr(tiled) == repr(values.to(DEVICE))
    assert repr(torch.nn.Parameter(tiled)) == repr(torch.nn.Parameter(values.to(DEVICE)))


@in_both_modes
@pytest.mark.parametrize("name", TILES)
@pytest.mark.parametrize("is_zip", [True, False])
def test_checkpoint_has_the_logical_bytes_and_keeps_sharing(name, is_zip):
    values, tiled = sample(name)
    torch.save([tiled, tiled.detach()], file := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
    for place in ("cpu", None):
        one, other = torch.load(io.BytesIO(file.getvalue()), map_location=place)
        assert format_of(one) == "ND" and one.data_ptr() == other.data_ptr()
        assert torch.equal(one.cpu(), values)


def test_pickle_and_safetensors_have_the_logical_value():
    values, tiled = sample()
    assert torch.equal(pickle.loads(pickle.dumps(tiled)).cpu(), values)
    assert torch.equal(safetensors.torch.load(safetensors.torch.save({"x": tiled}))["x"], values)


def test_a_dispatch_mode_and_its_own_code_see_the_logical_value():
    values, tiled = sample(shape=(3, 18))
    values += 1

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op is torch.ops.aten.mul.Tensor:
                assert torch.equal((tiled + 0).cpu(), values) and torch.equal(tiled.cpu(), values)
                with pytest.raises(RuntimeError, match="FRACTAL_NZ"):
                    tiled.t()
            return op(*args, **kwargs or {})

    with Watching():
        result = cast(tiled.add_(1) * 2, "FRACTAL_Z").clone()
    assert torch.equal(result.cpu(), values * 2)


def test_a_subclass_that_wraps_a_tiled_tensor_sees_the_logical_value():
    values, tiled = sample(shape=(3, 18))
    pair = TwoTensor(tiled, values.to(DEVICE))
    result = pair.add_(1).cumsum(1)
    assert format_of(pair.a) == "FRACTAL_NZ" and torch.equal(result.a, result.b)


def test_a_sparse_op_reads_the_logical_value_or_refuses():
    values, tiled = sample(shape=(3, 18))
    identity = torch.eye(3).to_sparse().to(DEVICE)
    assert torch.equal(torch.mm(identity, tiled).cpu(), values)
    with pytest.raises(RuntimeError, match="Cast it back"):
        torch.mm(identity, TwoTensor(tiled, values.to(DEVICE)))


def test_vmap_sees_the_logical_value():
    values, tiled = sample(shape=(3, 18))
    rows = torch.randn(5, 18)
    assert_close(torch.vmap(lambda row: tiled @ row)(rows.to(DEVICE)).cpu(), rows @ values.t())
    assert_close(torch.vmap(torch.sum)(tiled).cpu(), values.sum(1))


@pytest.mark.fresh
def test_tiled_tensor_reaches_another_process():
    def receive(pipe):
        tiled = pipe.recv()
        pipe.send((format_of(tiled), tiled.tolist()))

    context = multiprocessing.get_context("fork")
    here, there = context.Pipe()
    receiver = context.Process(target=receive, args=[there])
    receiver.start()
    there.close()
    values, tiled = sample(shape=(3, 18))
    here.send(tiled)
    assert here.recv() == ("FRACTAL_NZ", values.tolist())
    assert torch.equal(tiled.cpu(), values)
    receiver.join()
