"""Finding the other ranks, and what needs no more than one."""

import signal
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from tests.distributed.jobs import LONG, join, run_job
from tests.distributed.set_ups import (
    WITHOUT_HCCL,
)
from tests.support.processes import checked
from torch_dipu._runtime import gloo


@pytest.fixture
def alone(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.usefixtures("alone")
def test_a_collective_refuses_to_be_captured():
    x = torch.ones(2, device="cuda")
    with pytest.raises(RuntimeError, match="captur"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        dist.all_reduce(x)
    dist.all_reduce(x, dist.ReduceOp.AVG)
    assert x.tolist() == [1, 1]


def test_a_rank_that_never_joins_is_a_timeout():
    with pytest.raises(dist.DistStoreError, match=r"(?i)time"):
        dist.ProcessGroupNCCL(dist.HashStore(), 0, 2, timedelta(milliseconds=50))


@pytest.mark.fresh
def test_ctrl_c_ends_the_wait_for_a_rank_that_never_joins():
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    store = dist.HashStore()
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        dist.ProcessGroupNCCL(store, 0, 2, timedelta(days=1))


@pytest.mark.parametrize(
    ("pattern", "wanted"),
    [
        ("eth", ["eth1", "eth10"]),
        ("=eth1", ["eth1"]),
        ("ib, eth10", ["ib0", "eth10"]),
        ("^docker,eth", ["ib0", "lo"]),
        ("^=eth1,lo", ["docker0", "eth10", "ib0"]),
    ],
)
def test_nccls_patterns_of_interfaces(pattern, wanted):
    assert gloo.matching_interfaces(pattern, ["lo", "docker0", "eth1", "eth10", "ib0"]) == wanted


def test_a_pattern_that_matches_no_interface(monkeypatch):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", ' "absent" ')
    with pytest.raises(ValueError, match=r"NCCL_SOCKET_IFNAME=absent matches no .* has .*lo"):
        dist.ProcessGroupNCCL(dist.HashStore(), 0, 1)


def test_a_vendor_that_declines_its_collectives_says_that_they_go_through_gloo():
    results = run_job(lambda: join(LONG), WITHOUT_HCCL)
    assert "collectives go through Gloo" in "".join(checked(each).stderr for each in results)
