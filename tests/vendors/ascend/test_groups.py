"""Process groups, where HCCL gives less than NCCL does."""

import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from tests.distributed.jobs import (
    KILLED,
    LAST,
    LONG,
    SHORT,
    SIZE,
    after_the_others,
    die_after_the_others,
    join,
    statuses_of,
    wait_for_exit,
)
from tests.vendors.ascend.controls import counted_calls, fail_next, live, load
from tests.vendors.ascend.set_ups import ASCEND

THREE = ASCEND.but(STAND_IN_DEVICES=3)
NEVER = timedelta(days=1)


@pytest.mark.slow
def test_a_death_is_noticed_long_before_the_timeout_and_the_job_goes_on():
    def job():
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

    assert statuses_of(job, THREE) == [0, 0, KILLED]


def test_another_groups_discarded_work_ends_that_group_too():
    def job():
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

    assert statuses_of(job, THREE) == [0] * SIZE


@pytest.mark.slow
@pytest.mark.parametrize(
    "cause",
    [{"STAND_IN_CHIP": "Ascend910A"}, {"without": ["aclrtStreamAbort"]}],
    ids=["chip", "CANN"],
)
def test_a_collective_that_cannot_be_ended_loses_the_device_and_hangs_nothing(cause):
    def job():
        rank, store, x = join(SHORT)
        die_after_the_others(store, rank)
        with pytest.raises(dist.DistBackendError, match="nccl:all_reduce"):  # noqa: PT012
            dist.all_reduce(x)
            x.tolist()
        dist.destroy_process_group()
        with pytest.raises(RuntimeError, match=r"device is lost.*cannot end it.*last checkpoint"):
            x.tolist()

    assert statuses_of(job, THREE.but(**cause)) == [0, 0, KILLED]


def test_a_network_error_fails_the_group():
    def job():
        rank, store, _ = join(NEVER)
        if rank < LAST:
            load("hccl").stand_in_break_the_network()
            with pytest.raises(dist.DistBackendError, match="a queued collective returned 21"):
                dist.barrier()
        after_the_others(store, rank)

    assert statuses_of(job, THREE) == [0] * SIZE


@pytest.mark.slow
def test_a_rank_may_leave_while_others_wait_and_a_refused_query_is_no_failure():
    """The wait outlasts the time in which a death would be noticed."""

    def job():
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

    assert statuses_of(job, THREE.but(STAND_IN_CHIP="Ascend950PR_9599")) == [0] * SIZE


def test_a_pairs_memory_determinism_and_the_all_to_all():
    def job():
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

    assert statuses_of(job, THREE.but(STAND_IN_UNORDERED=1)) == [0] * SIZE


@pytest.mark.parametrize(
    ("minutes", "settings", "limits"),
    [
        (10, {}, "600 0"),
        (300, {"STAND_IN_CHIP": "Ascend910A"}, "7200 17340"),
        (10, {"HCCL_CONNECT_TIMEOUT": 150, "HCCL_EXEC_TIMEOUT": 99}, "150 99"),
    ],
)
def test_hccls_limits_outlast_the_timeout_unless_set(minutes, settings, limits):
    def program():
        timeout = timedelta(minutes=minutes)
        dist.init_process_group("nccl", None, timeout, 1, 0, dist.HashStore())
        dist.all_reduce(torch.ones(1, device="cuda"))
        print(load("hccl").stand_in_connect_timeout(), load("hccl").stand_in_execute_timeout())

    assert ASCEND.call(program, **settings).stdout.strip() == limits
