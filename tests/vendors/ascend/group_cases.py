"""Jobs of three ranks over the stand-in's HCCL, which test_groups.py runs."""

import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from tests.distributed.failures import (
    KILLED,
    LAST,
    LONG,
    SHORT,
    SIZE,
    after_the_others,
    die_after_the_others,
    join,
    wait_for_exit,
)
from tests.distributed.ranks import fork_ranks
from tests.vendors.ascend.controls import counted_calls, fail_next, live, load

NEVER = timedelta(days=1)


def a_death_is_noticed_long_before_the_timeout_and_the_job_goes_on():
    rank, store, x = join(NEVER)
    weights = torch.ones(4, device="cuda")
    assert weights.tolist() == [1] * 4
    die_after_the_others(store, rank)
    side = torch.cuda.Stream()
    with pytest.raises(dist.DistBackendError, match=r"rank \d of the communicator has died"):  # noqa: PT012
        dist.all_reduce(x)
        side.wait_stream(torch.cuda.current_stream())
        weights.sub_(x)
        stepped = torch.cuda.current_stream().record_event()
        x.tolist()
    checkpoint = weights * 2  # Queued at once, it must not be discarded with the step.
    dist.destroy_process_group()
    side.wait_event(stepped)
    torch.cuda.synchronize()
    assert checkpoint.tolist() == [2] * 4 and stepped.query()
    assert live()["communicators"] == 0

    dist.init_process_group("nccl", store=store, rank=rank, world_size=LAST, timeout=LONG)
    dist.all_reduce(weights)
    assert weights.tolist() == [LAST] * 4


def another_groups_discarded_work_ends_that_group_too():
    rank, store, x = join(LONG)
    survivors = dist.new_group(range(LAST))
    if rank < LAST:
        dist.all_reduce(x, group=survivors)
        torch.cuda.synchronize()
        dist.all_reduce(x)
        dist.all_reduce(x, group=survivors)
        store.set(f"queued {rank}", "")
        store.wait([f"queued {each}" for each in range(LAST)])
        dist.group.WORLD.abort()
        with pytest.raises(dist.DistBackendError, match="discarded"):
            dist.all_reduce(x, group=survivors)
    after_the_others(store, rank)


def a_collective_that_cannot_be_ended_loses_the_device_and_hangs_nothing():
    rank, store, x = join(SHORT)
    die_after_the_others(store, rank)
    with pytest.raises(dist.DistBackendError, match="nccl:all_reduce"):  # noqa: PT012
        dist.all_reduce(x)
        x.tolist()
    dist.destroy_process_group()
    with pytest.raises(RuntimeError, match=r"device is lost.*cannot end it.*last checkpoint"):
        x.tolist()


def a_network_error_fails_the_group():
    rank, store, _ = join(NEVER)
    if rank < LAST:
        load("hccl").stand_in_break_the_network()
        with pytest.raises(dist.DistBackendError, match="a queued collective returned 21"):
            dist.barrier()
    after_the_others(store, rank)


def a_rank_may_leave_while_others_wait_and_a_refused_query_is_no_failure():
    """The wait outlasts the time in which a death would be noticed."""
    rank, store, x = join(LONG)
    store.set(f"process {rank}", str(os.getpid()))
    if rank == LAST:
        return
    wait_for_exit(int(store.get(f"process {LAST}")))
    if rank == 0:
        (work,) = dist.batch_isend_irecv([dist.P2POp(dist.irecv, x, 1)])
        with pytest.raises(dist.DistBackendError, match="still under way"):
            work.wait(timedelta(seconds=3))
        store.set("waited", "")
    else:
        store.wait(["waited"])
        (work,) = dist.batch_isend_irecv([dist.P2POp(dist.isend, x + 1, 0)])
    work.wait()
    assert x.tolist() == [SIZE + 1 - rank] * 4


def a_pairs_memory_determinism_and_the_all_to_all():
    rank, _, x = join(LONG)
    if rank < 2:
        free = torch.cuda.mem_get_info()[0]
        (dist.send, dist.recv)[rank](x, 1 - rank)
        assert free - torch.cuda.mem_get_info()[0] == 40 << 20

    terms = torch.randn(256, generator=torch.Generator().manual_seed(rank)).cuda()
    for is_on in (False, True, False):
        torch._C._set_deterministic_algorithms(is_on)  # The public one imports the compiler.
        sums = [terms.clone() for _ in range(2)]
        for each in sums:
            dist.all_reduce(each)
        assert torch.equal(sums[0].cpu(), sums[1].cpu()) == is_on

    # The last rank has nothing to send or to receive.
    counts = [int(rank < LAST and peer < LAST) for peer in range(SIZE)]
    pieces = torch.arange(sum(counts), device="cuda") + 10 * rank
    with counted_calls() as calls:
        dist.all_to_all_single(pieces, pieces, counts, counts)
    assert pieces.tolist() == [rank, 10 + rank][: sum(counts)]
    assert calls["HcclAlltoAllV"] == 1 and not calls["HcclBatchSendRecv"]

    fail_next("HcclCommDestroy", 20)
    dist.destroy_process_group()
    assert live()["communicators"] == 0


STATUSES = {
    a_death_is_noticed_long_before_the_timeout_and_the_job_goes_on: [0, 0, KILLED],
    a_collective_that_cannot_be_ended_loses_the_device_and_hangs_nothing: [0, 0, KILLED],
}


def run(name):
    job = globals()[name]
    assert fork_ranks(SIZE, job) == STATUSES.get(job, [0] * SIZE)
