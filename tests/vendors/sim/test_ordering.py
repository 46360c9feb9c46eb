"""What waits for what, and the race check. Devices 0 and 1 are peers, and 2 has none."""

import pytest
import torch
from torch import cuda

from tests.support.set_ups import under
from tests.vendors.sim.controls import held, waiting_for
from tests.vendors.sim.set_ups import THREE_DEVICES

pytestmark = under(THREE_DEVICES)

# The other device and the dtype there: direct, staged, and converted on the host.
CROSSINGS = [("cuda:1", torch.float32), ("cuda:2", torch.float32), ("cuda:1", torch.float64)]
MISSING_WAIT = "data race: .* Make the later stream wait, with wait_stream"
MISSING_RECORD = "data race: .*reused from a freed tensor.* call its record_stream"


@pytest.fixture(autouse=True)
def _settled():
    yield
    for device in range(cuda.device_count()):
        cuda.synchronize(device)
    cuda.empty_cache()


def ready(*shape, value=1.0, device="cuda", dtype=None):
    tensor = torch.full(shape, value, device=device, dtype=dtype)
    cuda.synchronize(device)
    return tensor


# ---- Copies ----


def test_copies_that_cuda_queues_do_not_stop_the_host():
    source, pinned = torch.arange(8.0).pin_memory(), torch.zeros(2, 8).pin_memory()
    with held(cuda.current_stream()):
        tensor = source.to("cuda", non_blocking=True).expand(2, 8).contiguous()
        tensor = tensor.to("cuda:1").to("cuda:2").to("cuda:0")
        pinned.copy_(tensor, non_blocking=True)
        assert not pinned.any()
    assert torch.equal(pinned, source.expand(2, 8))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("is_pinned", "non_blocking"), [(0, False), (0, True), (1, False)])
def test_other_copies_are_done_with_host_memory_when_they_return(is_pinned, non_blocking, dtype):
    host = torch.full((4,), 2, dtype=dtype, pin_memory=bool(is_pinned))
    tensor = ready(4)
    with waiting_for(cuda.current_stream()):
        tensor.copy_(host, non_blocking)
        host.zero_()
    with waiting_for(cuda.current_stream()):
        assert host.copy_(tensor, non_blocking).tolist() == [2] * 4


def test_converting_upload_reads_pinned_memory_after_the_download_that_fills_it():
    source, target = ready(4, value=3.0), ready(4, dtype=torch.float64)
    pinned = torch.zeros(4).pin_memory()
    with waiting_for(cuda.current_stream()):
        pinned.copy_(source, non_blocking=True)
        target.copy_(pinned, non_blocking=True)
    assert target.tolist() == [3] * 4


@pytest.mark.parametrize(("device", "dtype"), CROSSINGS)
def test_copy_across_devices_comes_after_all_that_either_stream_waits_for(device, dtype):
    source, target = ready(4), ready(4, device=device, dtype=dtype)
    with cuda.Stream(0) as producer:
        source.fill_(5)
    with cuda.Stream(device) as reader:
        before = target.clone()
    cuda.current_stream(device).wait_stream(producer)
    cuda.current_stream(0).wait_stream(reader)
    target.copy_(source)
    assert (target.tolist(), before.tolist()) == ([5] * 4, [1] * 4)


@pytest.mark.parametrize(("device", "dtype"), CROSSINGS)
def test_copy_across_devices_comes_before_all_that_waits_for_either_stream(device, dtype):
    source, target = ready(4, value=5.0), ready(4, device=device, dtype=dtype)
    writer, reader = cuda.Stream(0), cuda.Stream(device)
    target.copy_(source)
    writer.wait_stream(cuda.current_stream(device))
    reader.wait_stream(cuda.current_stream(0))
    with writer:
        source.zero_()
    with reader:
        assert target.tolist() == [5] * 4


def test_peers_are_as_set():
    peers = [[cuda.can_device_access_peer(a, b) for b in range(3)] for a in range(3)]
    assert peers == [[False, True, False], [True, False, False], [False, False, False]]


def test_storage_that_grows_on_another_stream_keeps_its_old_block_until_it_is_copied():
    tensor, side = ready(4, value=3.0), cuda.Stream()
    with held(side):
        with side:
            tensor.resize_(1000)
        torch.zeros(4).pin_memory().to("cuda", non_blocking=True)
    assert tensor[:4].tolist() == [3] * 4


@pytest.mark.parametrize("module", [cuda, torch.accelerator])
def test_device_wide_waits_cover_side_streams(module):
    with waiting_for(cuda.Stream()):
        module.synchronize()


def test_queries_tell_whether_the_work_is_done():
    side = cuda.Stream()
    with held(side):
        event = side.record_event()
        assert (side.query(), event.query()) == (False, False)
    assert (side.query(), event.query()) == (True, True)


# ---- The race check ----

WRITES = {
    "pointwise": lambda x: x.add_(1),
    "fallback": lambda x: x.cumsum_(0),
    "queued copy": lambda x: x.copy_(torch.ones(4).pin_memory(), non_blocking=True),
    "converting copy": lambda x: x.copy_(torch.ones(4, device="cuda", dtype=torch.int8)),
    "peer copy": lambda x: x.copy_(torch.ones(4, device="cuda:1")),
}
READS = {
    "pointwise": lambda x: x + x,
    "fallback": lambda x: x.cumsum(0),
    "queued copy": lambda x: x.clone(),
    "staged copy": lambda x: x.to("cuda:2"),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_missing_wait_is_found_in_either_order_and_a_wait_mends_it(write, read):
    for first, second in [(write, read), (read, write), (write, write)]:
        tensor, one, other = ready(4), cuda.Stream(), cuda.Stream()
        # Each has its own streams on the other devices too, which would order the two.
        with cuda.Stream(1), cuda.Stream(2), one:
            first(tensor)
        with cuda.Stream(1), cuda.Stream(2), other:
            with pytest.raises(RuntimeError, match=MISSING_WAIT):
                second(tensor)
            other.wait_stream(one)
            second(tensor)
        other.synchronize()


def test_report_names_both_ops_and_streams_and_the_op_does_nothing():
    tensor, side = ready(4), cuda.Stream()
    tensor.cumsum(0)
    report = (
        r"aten::cumprod_? on stream \d+ of device 0 writes .* aten::cumsum on stream 0 .* reads"
    )
    with side, pytest.raises(RuntimeError, match=report):
        torch.cumprod(torch.zeros(4, device="cuda"), 0, out=tensor)
    assert tensor.tolist() == [1] * 4


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: cuda.synchronize(),
        lambda x: cuda.current_stream().synchronize(),
        lambda x: cuda.current_stream().record_event().synchronize(),
        lambda x: x[0].item(),
        lambda x: x.cpu(),
        lambda x: x.to("cpu", torch.half),
        lambda x: x.nonzero(),
        lambda x: x[x > 0],
        lambda x: torch.ones(1).cuda(),
    ],
)
def test_what_makes_the_host_wait_on_cuda_orders_later_work(wait):
    tensor = torch.ones(4, device="cuda").cumsum(0)
    wait(tensor)
    with cuda.Stream():
        assert tensor.add_(1).tolist() == [2, 3, 4, 5]


def test_event_orders_only_the_work_before_it():
    early, side = torch.ones(4, device="cuda"), cuda.Stream()
    event = cuda.current_stream().record_event()
    late = torch.ones(4, device="cuda")
    side.wait_event(event)
    with side:
        early.add_(1)
        with pytest.raises(RuntimeError, match=MISSING_WAIT):
            late.add_(1)


def test_race_is_found_far_back_among_accesses_of_many_sizes():
    tensor = ready(2**17)
    pieces = tensor[: sum(range(1, 401))].split(list(range(1, 401)))
    for piece in pieces[::2]:
        piece.sin_()
    with cuda.Stream():
        for piece in pieces[1::2]:
            piece.sin_()
        for piece in pieces[::2]:
            with pytest.raises(RuntimeError, match=MISSING_WAIT):
                piece[-1].sin()


def test_shared_reads_and_interleaved_writes_are_no_race():
    source, columns = ready(50), ready(50, 2)
    for column in range(2):
        with cuda.Stream():
            columns[:, column].add_(source, alpha=column + 1)
    cuda.synchronize()
    assert columns.unique(dim=0).tolist() == [[2, 3]]


@pytest.mark.parametrize("mend", [None, "record_stream", "wait_stream"])
def test_missing_record_stream_is_found_when_the_block_is_reused(mend):
    tensor, side = ready(1000), cuda.Stream()
    with side:
        tensor.cumsum(0)
    if mend == "record_stream":
        tensor.record_stream(side)
    elif mend == "wait_stream":
        cuda.current_stream().wait_stream(side)
    del tensor
    if mend:
        assert not torch.zeros(1000, device="cuda").any()
    else:
        with pytest.raises(RuntimeError, match=MISSING_RECORD):
            torch.zeros(1000, device="cuda")


def test_missing_record_stream_is_found_when_the_block_goes_back_to_the_device():
    tensor = ready(2**20)
    with cuda.Stream():
        tensor[:4].sin_()  # A fallback: a queued kernel might also fault on the freed memory.
    del tensor
    cuda.empty_cache()
    with pytest.raises(RuntimeError, match=r"data race: .*then freed.* record_stream"):
        cuda.synchronize()


def test_two_streams_may_evaluate_one_batch_norm():
    norm, batch = torch.nn.BatchNorm1d(3, eps=1).cuda().eval(), ready(2, 3)
    results = []
    for stream in (cuda.Stream(), cuda.Stream()):
        with stream, torch.no_grad():
            results.append(norm(batch))
    cuda.synchronize()
    torch.testing.assert_close(results, [batch / 2**0.5] * 2)


def test_new_and_freed_memory_is_poisoned():
    fresh = torch.empty(2**20, device="cuda")
    assert fresh.isnan().all()
    address = fresh.fill_(1).data_ptr()
    del fresh
    reused = torch.empty(2**20, device="cuda", dtype=torch.int32)
    assert reused.data_ptr() == address
    reused[5] = 0
    assert reused.cpu().unique(return_counts=True)[1].tolist() == [2**20 - 1, 1]
    assert reused[0].item() == -1
