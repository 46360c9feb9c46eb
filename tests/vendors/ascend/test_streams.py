"""Threads, streams, events, failed calls and leaks."""

import gc
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import cuda

from tests.support.set_ups import under
from tests.vendors.ascend import controls
from tests.vendors.ascend.controls import counted_calls, delayed, held, live
from tests.vendors.ascend.set_ups import ASCEND, FIXED_SEGMENTS

pytestmark = under(ASCEND, FIXED_SEGMENTS)


@pytest.fixture(autouse=True)
def _settled():
    yield
    for device in range(2):
        cuda.synchronize(device)


def in_new_thread(function):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def test_any_call_may_be_a_threads_first():
    ones, stream = torch.ones(4, device="cuda:1"), cuda.Stream(1)
    event = stream.record_event()
    doomed = [stream.record_event(), torch.empty(2**22, device="cuda:1")]
    firsts = [event.synchronize, event.query, stream.synchronize, stream.query, doomed.clear]
    firsts += [cuda.empty_cache, cuda.mem_get_info, cuda.Stream, torch.ones(2**20).pin_memory]
    firsts += [torch._C._host_emptyCache, lambda: stream.wait_event(event), lambda: ones.add_(1)]
    for first in firsts:
        in_new_thread(first)
    assert in_new_thread(ones.tolist) == [2] * 4
    assert [controls.library.stand_in_references(device) for device in range(2)] == [1, 1]


def test_threads_go_back_and_forth_between_devices():
    def work(start):
        x = torch.full((3,), float(start), device=start % 2, requires_grad=True)
        y = x
        for step in range(1, 6):
            y = y.to((start + step) % 2) * 2
        y.sum().backward()
        return y.tolist(), x.grad.tolist()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(8))) == [([32 * n] * 3, [32] * 3) for n in range(8)]


def test_no_stream_saturates():
    for device in range(2):
        streams = [cuda.default_stream(device), cuda.Stream(device, priority=-1)]
        assert not any(map(controls.saturates, streams))
        assert (torch.ones(1, device=device) / 0).isinf().item()


def test_queued_work_is_not_ready_until_its_stream_has_run():
    side, target = cuda.Stream(), torch.zeros(4).cuda()
    source = torch.ones(4).pin_memory()
    assert side.query() and cuda.Event().query()
    with held(side):
        with cuda.stream(side):
            target.copy_(source, non_blocking=True)
        done = side.record_event()
        assert not side.query() and not done.query()
        assert torch.arange(3).cuda().tolist() == [0, 1, 2]
    done.synchronize()
    assert done.query() and side.query() and target.tolist() == [1] * 4


@pytest.mark.parametrize("device", [0, 1], ids=["same device", "other device"])
def test_a_stream_waits_for_an_event(device):
    first, second, x = cuda.Stream(0), cuda.Stream(device), torch.zeros(4).cuda()
    relay, y = torch.zeros(4).pin_memory(), torch.zeros(4).cuda(device)
    source = torch.ones(4).pin_memory()
    with delayed(first):
        with cuda.stream(first):
            relay.copy_(x.copy_(source, non_blocking=True), non_blocking=True)
        second.wait_event(first.record_event())
        with cuda.stream(second):
            assert y.copy_(relay, non_blocking=True).tolist() == [1] * 4


def test_events_time_the_work_between_them():
    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    start.record()
    start.synchronize()
    with delayed(cuda.current_stream()):
        end.record()
        end.synchronize()
    assert start.elapsed_time(end) >= 100


@pytest.mark.parametrize("offset", [16, 1], ids=["aligned", "unaligned"])
def test_a_copy_within_a_device_keeps_its_place_in_the_stream(offset):
    x, source = torch.zeros(128).cuda(), torch.arange(128.0).pin_memory()
    with delayed(cuda.current_stream()):
        x.copy_(source, non_blocking=True)
        x[64 + offset : 72 + offset] = x[:8]
        assert x[64 + offset : 72 + offset].tolist() == list(range(8))


def test_memory_goes_back_only_after_the_work_on_it():
    result, source = torch.zeros(2**22).pin_memory(), torch.ones(2**22).pin_memory()
    with delayed(cuda.current_stream()):
        result.copy_(source.cuda(non_blocking=True), non_blocking=True)
        cuda.empty_cache()
    cuda.synchronize()
    assert result.all()


def test_ctrl_c_ends_the_wait_for_the_whole_device_before_an_unmapping():
    """The timer's handler is Ctrl-C's, and nothing else could end the wait."""
    cuda.empty_cache()
    before = cuda.memory_reserved()
    torch.empty(2**24, device="cuda")
    if not cuda.memory_snapshot()[-1]["is_expandable"]:
        pytest.skip("fixed segments have no pages to unmap")
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with held(cuda.Stream()), pytest.raises(KeyboardInterrupt):  # noqa: PT012
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        cuda.empty_cache()
    cuda.empty_cache()
    assert cuda.memory_reserved() == before


@pytest.mark.parametrize(
    ("function", "call"),
    [
        ("aclrtMemcpy", lambda: torch.ones(2).cuda()),
        ("aclrtMallocHost", lambda: torch.ones(2**24).pin_memory()),
        ("aclrtRecordEvent", lambda: cuda.Event().record()),
        ("aclrtGetMemInfo", cuda.mem_get_info),
    ],
)
def test_a_failed_call_raises_in_canns_words_and_can_be_tried_again(function, call):
    controls.fail_next(function, 507899)
    with pytest.raises(RuntimeError, match=rf"507899.*EZ9999: {function}: a planned failure"):
        call()
    call()


def test_events_and_streams_are_reused_or_destroyed():
    def churn():
        for _ in range(50):
            side, x = cuda.Stream(), torch.ones(8).pin_memory().cuda(non_blocking=True)
            side.wait_stream(cuda.current_stream())
            x.record_stream(side)
            side.record_event(cuda.Event(enable_timing=True))
            x.to(1).cpu()
        for device in range(2):
            cuda.synchronize(device)
        gc.collect()
        return live()

    first = churn()
    with counted_calls() as calls:
        second = churn()
    assert calls["aclrtRecordEvent"] >= 100
    assert second["streams"] == first["streams"] and second["events"] < first["events"] + 10
