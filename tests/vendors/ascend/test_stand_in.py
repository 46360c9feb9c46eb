"""The stand-in itself, since the adaptor's tests show only as much as it enforces."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_float, c_size_t, c_uint64, c_void_p

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tests.support.set_ups import under
from tests.vendors.ascend import acl
from tests.vendors.ascend.acl import (
    Tensor,
    allocate,
    answer,
    copy,
    made,
    plan,
    run,
    runtime,
    scalar,
)
from tests.vendors.ascend.controls import live, load
from tests.vendors.ascend.set_ups import ASCEND

# These tests call CANN themselves, so dipu stays on another vendor.
BARE = ASCEND.but("stand-in", DIPU_VENDOR="host", after_each_test=None)
pytestmark = [under(BARE), pytest.mark.breaks_rules]
REFUSED = 161002


@pytest.fixture
def stream():
    """A new one of device 0."""
    torch.manual_seed(0)
    return acl.start()


def error_text():
    return (runtime.aclGetRecentErrMsg() or b"").decode()


def zeros(*sizes, dtype=torch.float32):
    return Tensor(torch.zeros(sizes, dtype=dtype))


def test_a_thread_has_no_device_and_its_own_error_text(stream, capfd):
    error_text()
    with ThreadPoolExecutor(1) as other:
        assert other.submit(runtime.aclrtSynchronizeStream, stream).result() == 107002
        assert error_text() == ""
        assert "no context" in other.submit(error_text).result()
        assert other.submit(error_text).result() == ""
    assert "stand-in: aclrtSynchronizeStream: the thread has no context" in capfd.readouterr().err


def test_a_stream_stays_with_its_context(stream):
    runtime.aclrtSetDevice(1)
    assert runtime.aclrtSynchronizeStream(stream) == 107003


def test_streams_and_events_report_in_opposite_codes(stream):
    event = made(runtime.aclrtCreateEventExWithFlag, 1)

    def statuses():
        return answer(runtime.aclrtStreamQuery, stream), answer(
            runtime.aclrtQueryEventStatus, event
        )

    runtime.stand_in_hold(stream)
    runtime.aclrtRecordEvent(event, stream)
    assert statuses() == (1, 0)
    runtime.stand_in_resume(stream)
    runtime.aclrtSynchronizeEvent(event)
    assert statuses() == (0, 1)


def test_a_blocking_copy_and_a_free_wait_for_nothing(stream):
    x = zeros(4)
    assert run(stream, "InplaceZero", x) == 0
    assert copy(x.like.data_ptr(), x.address, 16, acl.TO_HOST) != 0 and "data race" in error_text()
    assert runtime.aclrtFree(c_void_p(x.address)) == 0
    assert runtime.aclrtSynchronizeStream(stream) != 0


def test_a_queued_copy_on_the_device_is_aligned(stream):
    block = allocate(256)
    assert copy(block + 128, block + 32, 32, acl.WITHIN_DEVICE, stream) == 107008
    assert copy(block + 128, block + 64, 32, acl.WITHIN_DEVICE, stream) == 0


def test_peers_are_enabled_both_ways(stream):
    here = allocate(64)
    runtime.aclrtSetDevice(1)
    there = allocate(64)
    assert runtime.aclrtDeviceEnablePeerAccess(0, 0) == runtime.aclrtSetDevice(0) == 0
    assert copy(there, here, 64, acl.WITHIN_DEVICE, stream) == 207000
    assert runtime.aclrtDeviceEnablePeerAccess(1, 0) == 0
    assert copy(there, here, 64, acl.WITHIN_DEVICE, stream) == 0


def test_a_block_has_its_padding(stream):
    block = made(runtime.aclrtMallocAlign32, c_size_t(128), 0).value
    first, second = (Tensor(torch.ones(16), address=block + offset) for offset in (0, 64))
    assert run(stream, "Neg", first, second) != 0 and "padding" in error_text()
    assert run(stream, "InplaceZero", second) == 0
    assert runtime.aclrtSynchronizeStream(stream) != 0 and "illegal" in error_text()


def test_an_executor_runs_once_and_a_list_owns_its_members(stream):
    before, x = live(), zeros(2)
    member = x.describe()
    members = (c_void_p * 1)(member), c_uint64(1)
    owner = acl.create("TensorList", *members)
    assert not acl.create("TensorList", *members) and acl.objects.aclDestroyTensor(member) != 0
    _, planned = plan("ForeachZeroInplace", owner)
    assert live()["executors"] == before["executors"] + 1
    assert acl.ops.aclnnForeachZeroInplace(*planned, stream) == 0
    assert acl.ops.aclnnForeachZeroInplace(*planned, stream) != 0
    assert acl.objects.aclDestroyTensorList(owner) == 0 and live() == before


def test_types_shapes_and_formats_are_refused(stream):
    assert run(stream, "Silu", *[zeros(2, dtype=torch.float64)] * 2) == REFUSED
    assert run(stream, "Neg", zeros(2), zeros(1, 2)) == REFUSED
    assert not Tensor(torch.zeros(1, 1, 1), format=0).describe()
    for format, code in ((2, REFUSED), (0, 0)):
        x, weight, out = (Tensor(torch.ones(1, 1, 1, 1), format) for _ in range(3))
        geometry = [1, 1], [0, 0], [1, 1], False, [0, 0], 1
        assert run(stream, "Convolution", x, weight, None, *geometry, out, 0) == code
    target = zeros(1, dtype=torch.int64)
    assert run(stream, "NLLLoss", zeros(1, 2), target, None, 1, -100, zeros(), zeros()) == 161001


def test_foreach_has_its_limits_and_scalar_types(stream):
    many = [zeros(1) for _ in range(49)]
    assert run(stream, "ForeachNeg", many[:48], many[:48]) == 0
    assert run(stream, "ForeachNeg", many, many) != 0
    assert run(stream, "ForeachNeg", many[:25], many[24:]) != 0
    assert run(stream, "ForeachMulScalarV2", many[:2], scalar(2, torch.int64), many[:2]) == REFUSED
    assert run(stream, "ForeachMulScalarV2", many[:2], scalar(2.0), many[:2]) == 0


def test_the_overflow_mode_reaches_only_later_streams(stream):
    runtime.aclrtSetDeviceSatMode(0)
    saturating, out = made(runtime.aclrtCreateStream), zeros(1)
    assert run(stream, "Reciprocal", zeros(1), out) == 0 and out.read().isinf()
    assert run(saturating, "Reciprocal", zeros(1), out) == 0 and out.read().isfinite()


def test_some_ops_differ_from_pytorchs(stream):
    x, out = torch.randn(8, 3), zeros(8, 3)
    assert run(stream, "Gelu", Tensor(x), out) == 0
    assert torch.equal(out.read(), F.gelu(x, approximate="tanh"))

    saved = zeros(3)
    assert (
        run(stream, "BatchNorm", Tensor(x), *[None] * 4, True, 0.1, 1e-5, out, zeros(3), saved) == 0
    )
    assert_close(saved.read(), x.var(0, correction=0))

    image, window = torch.randn(1, 1, 4, 4), ([2, 2], [2, 2], [0, 0], [1, 1], False)
    pool = stream, "MaxPool2dWithMask", Tensor(image), *window, zeros(1, 1, 2, 2)
    assert run(*pool, zeros(1, 1, 2, 2, dtype=torch.int8)) == REFUSED
    assert run(*pool, zeros(1, 1, 4, 64, dtype=torch.int8)) == 0

    p, m, v, step = Tensor(torch.ones(1)), zeros(1), zeros(1), zeros(1)
    numbers = map(c_float, (0.5, 0.9, 0.99, 0, 0))
    assert (
        run(stream, "ApplyAdamWV2", p, m, v, None, Tensor(torch.ones(1)), step, *numbers, 0, 0) == 0
    )
    assert_close(p.read(), torch.tensor([0.5]))


def test_a_true_in_the_attention_mask_excludes(stream):
    q, k, v = (torch.randn(1, heads, 3, 4, requires_grad=True) for heads in (2, 1, 1))
    allowed, dy = torch.ones(3, 3).tril().bool(), torch.randn(q.shape)
    expected = F.scaled_dot_product_attention(q, k, v, allowed, enable_gqa=True)
    inputs, masks = [Tensor(each) for each in (q, k, v)], (None, None, None, Tensor(~allowed))
    options = None, 0.5, 1.0, 2**31 - 1, 2**31 - 1, 2, b"BNSD", 0, 0
    saved = zeros(1, 2, 3, 8), zeros(1, 2, 3, 8), None, zeros(*q.shape)
    assert run(stream, "FlashAttentionScore", *inputs, *masks, *options, *saved) == 0
    assert_close(saved[-1].read(), expected)
    gradients = [zeros(*each.shape) for each in (q, k, v)]
    arguments = *inputs, Tensor(dy), *masks, *saved, *options, *gradients, None
    assert run(stream, "FlashAttentionScoreGrad", *arguments) == 0
    assert_close([each.read() for each in gradients], torch.autograd.grad(expected, (q, k, v), dy))


def test_hccl_has_its_gaps_and_a_send_waits_for_its_receive(stream):
    hccl, info = load("hccl"), ctypes.create_string_buffer(4108)
    assert hccl.HcclGetRootInfo(info) == 0

    def take_part(rank):
        own, communicator = acl.start(rank), c_void_p()
        assert hccl.HcclCommInitRootInfo(2, info, rank, byref(communicator)) == 0
        x = Tensor(torch.full((2,), rank + 1.0))
        buffer, count, place = c_void_p(x.address), c_uint64(1), (communicator, own)
        assert hccl.HcclAllReduce(buffer, buffer, count, 10, 0, *place) == 5  # float64
        assert hccl.HcclAllReduce(buffer, buffer, count, 11, 1, *place) == 5  # bfloat16, PROD
        assert hccl.HcclAllReduce(buffer, buffer, count, 4, 0, *place) == 0
        assert x.read().tolist() == [3, rank + 1]
        assert hccl.HcclSend(buffer, count, 4, 1 - rank, *place) == 0
        assert hccl.HcclRecv(buffer, count, 4, 1 - rank, *place) == 0
        assert runtime.aclrtSynchronizeStreamWithTimeout(own, 100) == 507046
        assert hccl.HcclCommDestroy(communicator) == 20  # Try again.
        event, other = made(runtime.aclrtCreateEventExWithFlag, 1), made(runtime.aclrtCreateStream)
        assert (
            runtime.aclrtRecordEvent(event, own) == runtime.aclrtStreamWaitEvent(other, event) == 0
        )
        both_are_stuck.wait()
        assert runtime.aclrtStreamAbort(own) == runtime.aclrtSynchronizeStream(own) == 0
        assert answer(runtime.aclrtQueryEventStatus, event) == 0
        assert runtime.aclrtSynchronizeStreamWithTimeout(other, 100) == 507046
        assert runtime.aclrtStreamAbort(other) == runtime.aclrtSynchronizeStream(other) == 0
        return hccl.HcclCommDestroy(communicator)

    both_are_stuck = threading.Barrier(2, timeout=60)
    with ThreadPoolExecutor(2) as ranks:
        assert list(ranks.map(take_part, range(2))) == [0, 0]


@pytest.mark.fresh
def test_a_fault_reaches_one_wait_for_its_stream_or_stops_the_device(stream):
    event, x = made(runtime.aclrtCreateEventExWithFlag, 1), Tensor(torch.ones(1))
    runtime.stand_in_queue_fault(stream)
    assert run(stream, "Neg", x, x) == runtime.aclrtRecordEvent(event, stream) == 0
    assert runtime.aclrtSynchronizeEvent(event) == 0
    assert [runtime.aclrtSynchronizeStream(stream) for _ in range(2)] == [507035, 0]
    assert x.read().item() == -1

    other = made(runtime.aclrtCreateStream)
    assert runtime.aclrtSetStreamFailureMode(other, c_uint64(1)) == 0
    runtime.stand_in_queue_fault(stream)
    assert [runtime.aclrtSynchronizeStream(each) for each in (stream, stream, other)] == [
        507035
    ] * 3
    assert run(other, "Neg", x, x) == 507035


@under(BARE.but("stand-in with gaps", without=["aclnnForeach*Size", "libhccl.so"]))
def test_symbols_and_libraries_can_be_left_out():
    names = ["aclnnForeachExp", "aclnnForeachExpGetWorkspaceSize", "aclnnExpGetWorkspaceSize"]
    assert [hasattr(load("opapi"), name) for name in names] == [True, False, True]
    with pytest.raises(OSError, match=r"libhccl\.so"):
        load("hccl")
