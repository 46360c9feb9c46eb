"""The names of the back end, and the ways of making and ending groups."""

import copy
import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import torch_dipu
from tests.distributed.set_ups import IN_OTHER_MODES, ON_ASCEND, ON_HOST, ON_SIM
from tests.distributed.support import (
    DEVICE,
    NEXT,
    PREVIOUS,
    RANK,
    RANKS,
    SIZE,
    TIMEOUT,
    blank,
    mine,
    new_store,
    same,
    start,
    total,
    values,
)
from tests.support.set_ups import exhaustive, under
from torch_dipu._runtime.identity import MOCKS_CUDA
from torch_dipu.dipu.distributed import ProcessGroupDICL, dicl_backend

pytestmark = under(ON_SIM, *map(exhaustive, [ON_HOST, ON_ASCEND, *IN_OTHER_MODES]))

NAME = "nccl" if MOCKS_CUDA else "dicl"
TYPE = "cuda" if MOCKS_CUDA else "dipu"
mocked = pytest.mark.skipif(not MOCKS_CUDA, reason='"nccl" is left alone.')


@pytest.fixture(autouse=True)
def _destroy():
    yield
    if dist.is_initialized():
        dist.destroy_process_group()


def check_sum(group=None, ranks=RANKS):
    x = mine()
    dist.all_reduce(x, group=group)
    same(x, sum(values(rank) for rank in ranks))


@pytest.mark.parametrize(
    "name", [None, dicl_backend, "hccl", NAME.upper()], ids=["none", "dicl", "hccl", "capitals"]
)
def test_names(name):
    assert dist.is_backend_available("dicl") and dist.Backend.DICL == "dicl"
    start(name)
    assert dist.get_backend() == dist.get_backend(dist.new_group(backend="dicl")) == NAME
    backend = dist.group.WORLD._get_backend(DEVICE)
    assert isinstance(backend, ProcessGroupDICL) and backend.timeout() == TIMEOUT
    check_sum()


@pytest.mark.parametrize(
    "names",
    [f"cpu:gloo,{TYPE}:{NAME}", f"{TYPE}:dicl,cpu:gloo", "gloo", f"{TYPE}:gloo,cpu:gloo"],
    ids=["CPU first", "device first", "gloo", "gloo twice"],
)
@pytest.mark.filterwarnings("error:No backend of type")
def test_a_group_for_the_cpu_and_the_device_and_its_split(names):
    start(names, device_id=torch.device(TYPE, DEVICE.index))
    pair = dist.split_group(split_ranks=[[0, SIZE - 1]], timeout=TIMEOUT)
    for group, ranks in [(None, RANKS), (pair, [0, SIZE - 1])]:
        if RANK in ranks:
            on_cpu = values(RANK)
            work = dist.all_reduce(on_cpu, group=group, async_op=True)
            check_sum(group, ranks)
            work.wait()
            assert torch.equal(on_cpu, sum(values(rank) for rank in ranks))
    dist.barrier()


def test_gloo_keeps_its_tags_its_sparse_sums_and_its_barrier():
    start("gloo")
    assert dist.get_backend() == "gloo"
    first, second = blank(2), blank(3)
    sends = [dist.isend(mine(2), NEXT, tag=1), dist.isend(mine(3), NEXT, tag=2)]
    dist.recv(second, PREVIOUS, tag=2)
    assert dist.recv(first, tag=1) == PREVIOUS
    same(torch.cat([first, second]), torch.cat([values(PREVIOUS, 2), values(PREVIOUS, 3)]))
    for work in sends:
        work.wait()
    sparse = values(RANK).to_sparse().to(DEVICE)
    dist.all_reduce(sparse)
    same(sparse.to_dense(), total())
    dist.monitored_barrier()


@pytest.mark.parametrize("is_bound", [False, True])
def test_subgroups(is_bound):
    start(device_id=DEVICE.index if is_bound else None)
    for ranks in ([0, SIZE - 1], [1], list(RANKS[1:])):
        group = dist.new_group(ranks)
        if RANK in ranks:
            check_sum(group, ranks)
            x = mine()
            dist.broadcast(x, ranks[-1], group)
            same(x, values(ranks[-1]))
            dist.destroy_process_group(group)
    x = mine()
    if RANK == SIZE - 1:
        dist.send(x, 0)
    elif RANK == 0:
        dist.recv(x, SIZE - 1)
        same(x, values(SIZE - 1))
    check_sum()


def test_a_store_serves_one_group_after_another():
    store = new_store()
    for _ in range(3):
        start(store=store)
        check_sum()
        world = dist.group.WORLD
        dist.destroy_process_group()
    with pytest.raises(RuntimeError, match="destroyed"):
        world.allreduce([mine()])


def test_an_aborted_group_refuses_calls_and_a_new_one_works():
    start()
    check_sum()
    dist.barrier(device_ids=[DEVICE.index])
    world, backend = dist.group.WORLD, dist.group.WORLD._get_backend(DEVICE)
    dist.distributed_c10d._abort_process_group()
    with pytest.raises(dist.DistBackendError, match="aborted"):
        world.allreduce([mine()])
    assert backend.get_error().name == "COMM_ERROR"
    start()
    check_sum()


@mocked
@pytest.mark.filterwarnings("ignore:backend_options._timeout")
def test_what_libraries_ask_of_nccl():
    assert dist.is_nccl_available() and torch.cuda.nccl.version() >= (2, 11)
    options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
    options.config.max_ctas = 8
    start("nccl", pg_options=options)
    backend = dist.group.WORLD._get_backend(DEVICE)
    assert copy.deepcopy(backend.options).is_high_priority_stream
    backend._set_default_timeout(timedelta(seconds=77))
    assert backend.options._timeout == timedelta(seconds=77)
    check_sum()
    assert backend.get_error() == torch._C._distributed_c10d.ErrorType.SUCCESS


def test_dipus_class_works_alone():
    torch_dipu.set_device(DEVICE)
    backend, x = ProcessGroupDICL(new_store(), RANK, SIZE, TIMEOUT), mine()
    backend.allreduce([x]).wait()
    same(x, total())


def test_the_debug_level_that_checks_each_call():
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    try:
        start()
        check_sum()
        found = [None] * SIZE
        dist.all_gather_object(found, RANK)
        assert found == list(RANKS)
        with pytest.raises(RuntimeError, match="mismatch between collectives"):
            dist.all_reduce(mine(1 + RANK))
    finally:
        dist.set_debug_level(dist.DebugLevel.OFF)


def test_gloo_takes_the_interface_that_nccl_would(monkeypatch):
    monkeypatch.delitem(os.environ, "GLOO_SOCKET_IFNAME")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "=absent,lo")
    start()
    check_sum()
