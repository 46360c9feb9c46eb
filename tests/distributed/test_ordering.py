"""The order of calls against streams and each other, and the life of their memory."""

import gc
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from tests.distributed.set_ups import (
    BLOCKING_ON_ASCEND,
    BLOCKING_ON_SIM,
    FOR_CALLS,
    ON_HOST,
    ON_SIM,
    PAIR_ON_HOST,
)
from tests.distributed.support import (
    DEVICE,
    NEXT,
    PREVIOUS,
    RANK,
    RANKS,
    SIZE,
    blank,
    mine,
    same,
    total,
    values,
)
from tests.support.set_ups import exhaustive, under
from torch_dipu._runtime import settings

pytestmark = [
    under(*FOR_CALLS, PAIR_ON_HOST, *map(exhaustive, [BLOCKING_ON_SIM, BLOCKING_ON_ASCEND])),
    pytest.mark.usefixtures("world", "connected"),
    pytest.mark.filterwarnings("ignore::FutureWarning"),
]
BLOCKS = settings.setting("DICL_BLOCKING_WAIT")
on_sim = under(ON_SIM, exhaustive(BLOCKING_ON_SIM))  # For its race check.
# A vendor's own collectives need not allow what these do.
over_gloo = under(ON_SIM, PAIR_ON_HOST, exhaustive(ON_HOST), exhaustive(BLOCKING_ON_SIM))


@pytest.fixture(scope="module")
def connected(world):
    dist.barrier(device_ids=[DEVICE.index])


def before_the_others(signals, begin):
    """Rank 0 makes the call, and has returned from it, before any other rank makes it."""
    if RANK > 0:
        signals.wait(["begun"])
    result = begin()
    if RANK == 0:
        signals.set("begun", "")
    return result


def test_an_async_call_returns_before_the_other_ranks_come(signals):
    x = mine()

    def begin():
        work = dist.all_reduce(x, async_op=True)
        if RANK == 0:
            assert not work.is_completed()
            with pytest.raises(dist.DistBackendError, match="timed out after 20 ms"):
                work.wait(timedelta(milliseconds=20))
        return work

    work = before_the_others(signals, begin)
    assert work.wait()
    same(x, total())
    assert work.is_completed() and work.result()[0] is x


def test_a_device_synchronize_covers_calls_that_nobody_waits_for(signals):
    x = mine()
    work = before_the_others(signals, lambda: dist.all_reduce(x, async_op=True))
    torch.cuda.synchronize()
    assert work.is_completed()
    same(x, total())


@over_gloo
def test_a_send_comes_after_a_collective_on_its_tensor(signals):
    x, received = mine(), blank(6)
    work = before_the_others(signals, lambda: dist.all_reduce(x, async_op=True))
    if RANK == 0:
        dist.send(x, 1)
    elif RANK == 1:
        dist.recv(received, 0)
        same(received, total())
    work.wait()


def test_calls_run_in_order_so_waiting_for_the_last_is_enough():
    count = 50_000
    x, piece, whole, apart = mine(SIZE * count), blank(count), blank(SIZE * count), mine(count)
    dist.all_reduce(x, async_op=True)
    dist.all_reduce(x, async_op=True)
    dist.reduce_scatter_tensor(piece, x, async_op=True)
    dist.all_gather_into_tensor(whole, piece, async_op=True)
    dist.all_reduce(apart, dist.ReduceOp.MAX, async_op=True)
    dist.broadcast(blank(1), 0, async_op=True).wait()
    assert torch.equal(whole.cpu(), SIZE * SIZE * total(SIZE * count))
    assert torch.equal(apart.cpu(), torch.stack([values(rank, count) for rank in RANKS]).amax(0))


def test_a_call_follows_the_current_stream_and_any_stream_can_wait_for_it():
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    with producer:
        x = mine()
        for _ in range(20):
            x.add_(1)
        work = dist.all_reduce(x, async_op=True)
    with consumer:
        work.wait()
        same(x * 2, 2 * (total() + 20 * SIZE))


def test_callbacks_run_in_program_order_and_may_communicate(signals):
    order = []

    def again(future):
        order.append("callback")
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0] + 1

    x = mine()
    future = dist.all_reduce(x, async_op=True).get_future().then(again)
    order.append("program")
    same(future.wait(), SIZE * total() + 1)
    assert order == ["callback", "program"]


def test_dropped_tensors_are_not_reused_while_a_call_needs_them(signals):
    whole = blank(SIZE, 1000)

    def begin():
        dist.all_gather_into_tensor(whole, mine(1000).view(1, -1), async_op=True)
        dist.all_reduce(mine(1000), async_op=True)
        return [blank(1000) for _ in range(4)]

    others = before_the_others(signals, begin)
    torch.cuda.synchronize()
    same(whole, torch.stack([values(rank, 1000) for rank in RANKS]))
    assert all(each.eq(99).all() for each in others)


def test_memory_is_free_as_soon_as_the_program_drops_it():
    gc.collect()
    torch.cuda.synchronize()
    before = torch.cuda.memory_allocated()
    for _ in range(20):
        whole, piece = mine(SIZE * 1000), blank(2000)[::2]
        dist.reduce_scatter_tensor(piece, whole, async_op=True).wait()
        del whole, piece
        assert torch.cuda.memory_allocated() <= before


def test_a_pending_receive_holds_up_nothing_else():
    x, late = mine(), blank(6)
    if RANK == 1:
        dist.send(x, 0)  # The first message between two ranks may wait for both.
    if RANK == 0:
        dist.recv(late, 1)
        work = dist.irecv(late, 1)
    dist.all_reduce(x)
    same(x, total())
    if RANK == 1:
        dist.send(x, 0)
    if RANK == 0:
        work.wait()
        same(late, total())


@over_gloo
def test_all_ranks_may_send_a_small_message_before_they_receive():
    x, received = mine(), blank(6)
    dist.send(x, NEXT, tag=RANK)
    x.zero_()
    dist.recv(received, PREVIOUS, tag=99)
    same(received, values(PREVIOUS))


@under(PAIR_ON_HOST, exhaustive(ON_HOST))  # Only its memory is the CPU's.
def test_nothing_is_copied():
    x, whole = mine(2**20), blank(SIZE * 2**20)
    torch.cuda.reset_peak_memory_stats()
    with torch.profiler.profile() as profile:
        dist.all_reduce(x)
        dist.broadcast(x, 0)
        dist.all_gather_into_tensor(whole, whole.view(SIZE, -1)[RANK])
    names = {event.name for event in profile.events()}
    assert "nccl:all_reduce" in names and not names & {"aten::copy_", "aten::empty"}
    assert not [name for name in names if name.startswith("Memcpy")]
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()


@on_sim
def test_a_missing_wait_is_a_race(signals):
    x = mine()

    def begin():
        work = dist.all_reduce(x, async_op=True)
        if RANK == 0:
            with pytest.raises(RuntimeError, match=r"data race: aten::sum .* nccl:all_reduce"):
                x.sum()
        return work

    before_the_others(signals, begin).wait()
    same(x, total())


@on_sim
def test_a_wait_orders_only_its_own_stream_unless_it_blocks():
    x, side = mine(), torch.cuda.Stream()
    dist.all_reduce(x)
    with side:
        if BLOCKS:
            x.sum()
        else:
            with pytest.raises(RuntimeError, match="data race"):
                x.sum()
    torch.cuda.synchronize()


@on_sim
def test_an_input_from_an_unordered_stream_is_a_race():
    x, side = mine(), torch.cuda.Stream()
    with side:
        x.fill_(1)
    with pytest.raises(RuntimeError, match="data race"):
        dist.all_reduce(x)
    torch.cuda.synchronize()
    dist.all_reduce(x)
    assert x.tolist() == [SIZE] * 6


def test_a_barrier_waits_for_every_rank(signals):
    signals.add("arrived", 1)
    dist.barrier()
    assert signals.add("arrived", 0) == SIZE
