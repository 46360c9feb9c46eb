"""Each route once. tests/long/test_distributed.py has every job on every vendor."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from tests.distributed.jobs import CALLS, on, run_failures, run_ranks
from tests.support.processes import ROOT, python, python_code
from torch_dipu._runtime import gloo


def test_calls_and_their_order_through_host_memory():
    run_ranks(3, *CALLS, variables=on("sim"))


def test_calls_and_their_order_over_a_vendors_collectives():
    run_ranks(3, "collectives", "ordering", variables=on("ascend"))


def test_training_on_the_cpus_own_memory():
    run_ranks(2, "ordering", "training", "-k", "not compiled", variables=on("host"))


def test_ranks_raise_and_exit_when_another_fails():
    run_failures("killed_in_a_collective", "error_with_a_call_under_way", variables=on("host"))
    run_failures("absent_from_a_collective", variables=on("ascend"))


def test_a_spawned_rank_that_raises_does_not_wait_for_its_calls(tmp_path):
    script = ROOT / "tests" / "distributed" / "spawned_rank_fails.py"
    python(script, tmp_path / "store", GLOO_SOCKET_IFNAME="lo")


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


def test_ctrl_c_ends_the_wait_for_a_rank_that_never_joins():
    python_code("""
        import datetime, signal, pytest, torch.distributed as dist, torch_dipu
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        store = dist.HashStore()
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            dist.ProcessGroupNCCL(store, 0, 2, datetime.timedelta(days=1))
    """)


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
