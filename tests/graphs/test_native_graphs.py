"""Replays by the vendor's own graphs. test_graphs.py has what holds with and without them."""

import gc
import threading

import pytest
import torch
from torch import cuda

from tests.graphs.test_graphs import captured, on_a_side_stream
from tests.support.set_ups import SIM, on_vendor, under
from tests.vendors.sim.controls import LIBRARY, graph_launches, held, live_graphs
from torch_dipu import _C

MEBIBYTE = 1 << 20


@pytest.fixture(autouse=True)
def _no_graph_is_left():
    yield
    gc.collect()


def runs_of(graph):
    return graph._graph.native_runs()


def launches_in(work):
    before = graph_launches()
    work()
    return graph_launches() - before


def around_a_fallback(x):
    """`sim` has no kernel for cumsum."""
    return ((x + 1) * 2).cumsum(0).neg() - 3


@under(SIM)
def test_one_launch_replays_kernels_and_copies():
    source, target = torch.zeros(3).pin_memory(), torch.zeros(3).pin_memory()
    total = torch.zeros(3, device="cuda")

    def work():
        total.add_(source.to("cuda", non_blocking=True).clone() * 2)
        target.copy_(total, non_blocking=True)

    graph, _ = captured(work)
    assert total.tolist() == [0, 0, 0]
    for value, expected in [(1, 2), (10, 22)]:
        source.fill_(value)
        assert launches_in(graph.replay) == 1
        cuda.synchronize()
        assert target.tolist() == [expected] * 3
    assert runs_of(graph) == [(0, len(graph._graph.calls()))]


@under(SIM)
def test_graphs_go_around_a_fallback():
    x = torch.zeros(4, device="cuda")
    graph, y = captured(lambda: around_a_fallback(x))
    assert runs_of(graph) == [(0, 2), (3, 5)]
    for _ in range(2):
        x.copy_(torch.randn(4))
        assert launches_in(graph.replay) == 2
        torch.testing.assert_close(y.cpu(), around_a_fallback(x.cpu()))


@under(SIM)
def test_python_op_runs_at_each_replay_and_not_at_the_capture():
    seen = []
    with torch.library._scoped_library("native_test", "FRAGMENT") as library:
        library.define("look(Tensor(a!) x) -> ()")
        library.impl("look", lambda x: seen.append(x.item()), "CPU")
        x = torch.zeros(1, device="cuda")
        graph, _ = captured(lambda: torch.ops.native_test.look(x.add_(1).mul_(2)))
        assert not seen and runs_of(graph) == [(0, 2)]
        graph.replay()
        graph.replay()
        graph.reset()
    assert seen == [2, 6]


@pytest.mark.parametrize(
    ("set_up", "runs", "notices"),
    [
        (SIM.but(DIPU_NATIVE_GRAPHS="off"), [], 0),
        (SIM.but(DIPU_SIM_GROUPS="-graphs"), [], 0),
        (SIM.but(DIPU_SIM_MAX_GRAPHS="1"), [(0, 2)], 1),
        (SIM.but(DIPU_AUTOCOMPARE_OPS_LIST="add.*"), [(3, 5)], 0),
    ],
    ids=["turned off", "no group", "too few graphs", "autocompare"],
)
def test_what_gets_no_native_graph_is_still_replayed(set_up, runs, notices):
    def program():
        x = torch.arange(4.0, device="cuda")
        graph, y = captured(lambda: around_a_fallback(x))
        other, z = captured(lambda: around_a_fallback(y))
        graph.replay()
        other.replay()
        assert runs_of(graph) == runs
        assert torch.equal(z.cpu(), around_a_fallback(around_a_fallback(x.cpu())))

    assert set_up.call(program).stderr.count("replayed call by call") == notices


def test_launch_that_the_vendor_declines_is_made_call_by_call():
    def program():
        x = torch.ones(2, device="cuda")
        graph, y = captured(lambda: (x + 1) * 3)
        graph.replay()
        assert runs_of(graph) == [(0, 2)] and y.tolist() == [6, 6]

    on_vendor("broken").call(program, BROKEN_BASE=LIBRARY, BROKEN_FLAW="declines_launches")


MOVES = {
    "grown": lambda x: x.untyped_storage().resize_(4 * MEBIBYTE),
    "lazily cloned": lambda x: x._lazy_clone(),
}


@under(SIM)
@pytest.mark.parametrize("is_before", [False, True], ids=["after", "before"])
@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_replay_follows_a_tensor_whose_memory_moves(move, is_before):
    x = torch.ones(2, device="cuda")
    other = move(x) if is_before else None
    graph, _ = captured(lambda: x.add_(1).mul_(2))
    other = other if is_before else move(x)
    graph.replay()
    graph.replay()
    assert x.tolist() == [10, 10]
    assert not torch.is_tensor(other) or other.tolist() == [1, 1]


@under(SIM)
def test_temporaries_stay_in_the_pool_and_go_with_it():
    x = torch.ones(4 * MEBIBYTE, 2, device="cuda")
    cuda.empty_cache()
    before = cuda.memory_reserved(), cuda.memory_allocated(), live_graphs()
    # The kernel's result is a temporary, which a replay copies into `y`.
    graph, y = captured(lambda: torch.sum(x, 1))
    pool = [each for each in cuda.memory_snapshot() if each["segment_pool_id"] == graph.pool()]
    assert sum(each["total_size"] for each in pool) == cuda.memory_reserved() - before[0]
    assert cuda.memory_allocated() - before[1] == y.nbytes
    cuda.empty_cache()
    bystanders = [torch.zeros_like(y) for _ in range(2)]
    allocations = cuda.memory_stats()["allocation.all.allocated"]
    assert launches_in(graph.replay) == 1
    assert cuda.memory_stats()["allocation.all.allocated"] == allocations
    assert y.amin().item() == 2 and not any(each.amax().item() for each in bystanders)
    del graph, y, bystanders
    cuda.empty_cache()
    assert (cuda.memory_reserved(), cuda.memory_allocated(), live_graphs()) == before


@under(SIM)
def test_graph_that_is_dropped_while_it_is_queued_still_runs():
    x, total = torch.ones(4, 2, device="cuda"), torch.zeros(4, device="cuda")
    before, side = live_graphs(), cuda.Stream()
    graph, _ = captured(lambda: total.add_(x.sum(1)) is None)
    side.wait_stream(cuda.current_stream())
    with held(side), cuda.stream(side):
        graph.replay()
        graph.replay()
        graph.reset()
        assert live_graphs() == before + 1
    assert total.tolist() == [4] * 4
    captured(lambda: x + 1)
    assert live_graphs() == before


@under(SIM)
def test_replays_on_two_streams_take_turns():
    x, first, second = torch.zeros(2, device="cuda"), cuda.Stream(), cuda.Stream()
    graph, _ = captured(lambda: x.add_(1).mul_(2))
    with held(first):
        for stream in (first, second):
            with cuda.stream(stream):
                graph.replay()
        assert not second.query()
    second.synchronize()
    assert x.tolist() == [6, 6]


@under(SIM)
def test_race_check_sees_inside_a_graph():
    x = torch.ones(2, device="cuda")
    graph, _ = captured(lambda: x.neg() * 2)
    x.add_(1)
    with cuda.stream(cuda.Stream()), pytest.raises(RuntimeError, match="data race: aten::neg"):
        graph.replay()
    assert launches_in(lambda: on_a_side_stream(graph.replay)) == 1
    cuda.synchronize()


@under(SIM)
def test_observers_see_each_call_of_a_replay_and_none_of_a_capture():
    x = torch.ones(2, device="cuda")
    with torch.profiler.profile() as profile:
        graph, _ = captured(lambda: x.neg() * 2)
        assert launches_in(graph.replay) == 0
    names = [each.name for each in profile.events() if each.name.startswith("sim kernel")]
    assert len(names) == 2
    assert len(_C.launches_of(graph.replay)) == 2
    assert launches_in(graph.replay) == 1


@under(SIM)
def test_lengths_that_attention_has_read_are_read_again_after_a_replay():
    lengths, longer = torch.tensor([1, 2]).cuda(), torch.tensor([4, 5]).cuda()
    graph, _ = captured(lambda: lengths.copy_(longer))
    assert _C.read_integers(lengths) == [1, 2]
    assert launches_in(graph.replay) == 1
    assert _C.read_integers(lengths) == [4, 5]


@under(SIM)
def test_threads_capture_and_replay_side_by_side():
    results = {}

    def work(number, stream):
        with cuda.stream(stream):
            x = torch.full((2, 2), float(number), device="cuda")
            for _ in range(10):
                graph = cuda.CUDAGraph()
                graph.capture_begin()
                x.add_(x.sum(0) * 0 + 1)
                graph.capture_end()
                graph.replay()
            results[number] = len(runs_of(graph)), x[0].tolist()

    threads = [threading.Thread(target=work, args=[i, cuda.Stream()]) for i in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert results == {i: (1, [i + 10] * 2) for i in range(3)}
