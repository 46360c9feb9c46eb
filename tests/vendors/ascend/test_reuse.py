"""Executors that serve many calls. One that served the wrong call would give wrong numbers."""

import threading
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_size_t, c_void_p

import pytest
import torch
from torch import cuda
from torch.testing import assert_close

from tests.support.set_ups import slow, under
from tests.vendors.ascend import acl
from tests.vendors.ascend.controls import counted_calls, fail_next, held, live
from tests.vendors.ascend.set_ups import ASCEND

pytestmark = under(ASCEND)
BARE = ASCEND.but("stand-in", DIPU_VENDOR="host", after_each_test=None)


def numbers(*sizes):
    return torch.randn(sizes).mul(8).round()


def plans_in(calls):
    return sum(count for name, count in calls.items() if name.endswith("GetWorkspaceSize"))


REPEATED = {
    "tensors": lambda x, y: x + y,
    "a number": lambda x, y: x * 3,
    "in place": lambda x, y: x.sub_(y),
    "a workspace": lambda x, y: x.t().sum(1),
    "a list": lambda x, y: torch.cat([x, y, x]),
    "a list in place": lambda x, y: torch._foreach_add_([x, y], 2)[1],
    "optional tensors": lambda x, y: torch.layer_norm(x, (5,), y[0]),
    "a cast": lambda x, y: x.half() * y,
}


@pytest.mark.parametrize("op", REPEATED.values(), ids=REPEATED)
def test_a_repeated_call_plans_nothing_and_uses_its_own_tensors(op):
    torch.manual_seed(0)
    inputs = [(numbers(3, 5), numbers(3, 5)) for _ in range(3)]
    first, *later = [(x.cuda(), y.cuda()) for x, y in inputs]
    with held(cuda.current_stream()):  # The executor changes while its earlier launches wait.
        results = [op(*first)]
        with counted_calls() as calls:
            results += [op(*each) for each in later]
    assert plans_in(calls) == 0 and calls["aclSetTensorAddr"] > 0
    assert not [name for name in calls if name.startswith("aclCreate")]
    assert_close([each.cpu() for each in results], [op(*each) for each in inputs])


# The calls of each differ in one thing only.
NEARLY_ALIKE = {
    "sizes": lambda x: [x[:2].sum(0), x[:3].sum(0)],
    "strides": lambda x: [x.sum(0), x.t().sum(0)],
    "offset": lambda x: [x[0].neg(), x[1].neg()],
    "storage": lambda x: [x[0].neg(), x[0].clone().neg()],
    "dtype": lambda x: [x.half().neg(), x.bfloat16().neg()],
    "a number": lambda x: [x * 2, x * 3],
    "the sign of zero": lambda x: [1 / torch.full_like(x, zero) for zero in (0.0, -0.0)],
    "which number is given": lambda x: [x.clamp(min=1), x.clamp(max=1)],
    "an integer": lambda x: [x.tril(0), x.tril(1)],
    "a real": lambda x: [torch.layer_norm(x, (4,), eps=eps) for eps in (1.0, 100.0)],
    "dimensions": lambda x: [x.amax(0), x.amax(1)],
    "a flag": lambda x: [x.sort(descending=flag).values for flag in (False, True)],
    "text": lambda x: [
        torch.ops.aten.gelu_backward(x * 100, x / 4, approximate=way) for way in ("none", "tanh")
    ],
    "a tensor on the CPU": lambda x: [x + torch.tensor(each) for each in (1.0, 2.0)],
    "members of a list": lambda x: [torch.cat([x[0], x[1]]), torch.cat([x[1], x[0]])],
    "shared inputs": lambda x: [x * x, x * (x + 1), x * x],
    "a shared output": lambda x: [x.clone().neg_(), x.neg(), x.clone().neg_()],
}


@pytest.mark.parametrize("ops", NEARLY_ALIKE.values(), ids=NEARLY_ALIKE)
def test_calls_that_differ_share_no_executor(ops):
    torch.manual_seed(0)
    for x in (numbers(4, 4), numbers(4, 4)):
        assert_close([each.cpu() for each in ops(x.cuda())], ops(x), rtol=1e-4, atol=1e-3)


def test_each_device_stream_and_deterministic_mode_has_its_own():
    def plans_of_a_sum(device="cuda:0"):
        x = torch.ones(7, 11).to(device)
        with counted_calls() as calls:
            assert x.sum().item() == 77
        return calls["aclnnReduceSumGetWorkspaceSize"]

    assert [plans_of_a_sum(), plans_of_a_sum(), plans_of_a_sum("cuda:1")] == [1, 0, 1]
    with cuda.Stream():
        assert plans_of_a_sum() == 1
    torch.use_deterministic_algorithms(True)
    try:
        assert plans_of_a_sum() == 1
    finally:
        torch.use_deterministic_algorithms(False)
    assert plans_of_a_sum() == 0


def test_a_graph_keeps_the_addresses_that_an_executor_had_at_each_launch():
    torch.manual_seed(0)
    x, y, other = (numbers(3, 6).cuda() for _ in range(3))
    graph, stream = cuda.CUDAGraph(), cuda.Stream()
    with cuda.graph(graph, stream=stream):
        sums = [x.sum(0), y.sum(0)]  # Each has a workspace.
    with stream:
        other.sum(0)
        x.add_(1)
        graph.replay()
        assert_close([each.cpu() for each in sums], [x.cpu().sum(0), y.cpu().sum(0)])


def test_ops_whose_executors_cannot_be_reused_are_planned_each_time():
    def draws():
        torch.manual_seed(0)
        return torch.rand(9, device="cuda").cpu()

    tensors = [numbers(6) for _ in range(3)]
    with counted_calls() as calls:
        assert torch.equal(draws(), draws())
        for x in tensors:
            assert_close(torch._foreach_neg([x.cuda()])[0].cpu(), -x)
    assert calls["aclnnInplaceUniformGetWorkspaceSize"] == 2
    assert calls["aclnnForeachNegGetWorkspaceSize"] == 3


def test_a_list_that_is_too_long_to_note_is_planned_each_time():
    for first in (0, 1000):
        parts = list(torch.arange(first, first + 300.0).cuda().split(1))
        assert torch.cat(parts).tolist() == list(range(first, first + 300))


@pytest.mark.parametrize(
    ("function", "size"), [("aclSetAclOpExecutorRepeatable", 13), ("aclSetTensorAddr", 14)]
)
def test_a_refusal_to_reuse_costs_only_time(function, size):
    tensors = [torch.full((size,), each).cuda() for each in (1.0, 2.0, 3.0)]
    if function == "aclSetTensorAddr":
        tensors[0].neg()
    fail_next(function, 561000)
    assert [x.neg()[0].item() for x in reversed(tensors)] == [-3, -2, -1]


def test_an_executor_whose_launch_failed_is_dropped():
    x = torch.zeros(15).cuda()
    x.cos()
    before = live()["repeatable"]
    fail_next("aclnnCos", 561002)
    with pytest.raises(RuntimeError, match="aclnnCos returned 561002"):
        x.cos()
    assert live()["repeatable"] == before - 1
    assert x.cos().tolist() == [1] * 15


def test_threads_never_share_an_executor_at_one_time():
    start = threading.Barrier(4)

    def work(value):
        x = torch.full((16,), value).cuda()
        start.wait()
        return torch.stack([x.neg() for _ in range(50)]).unique().tolist()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, (1.0, 2.0, 3.0, 4.0))) == [[-1], [-2], [-3], [-4]]


@under(ASCEND.but(DIPU_ASCEND_KEPT_EXECUTORS=4))
def test_a_full_cache_drops_what_was_not_used_lately():
    x = torch.ones(2).cuda()
    with counted_calls() as calls, held(cuda.current_stream()):
        results = [x.neg() * factor for factor in range(2, 22)]
    assert [each[0].item() for each in results] == list(range(-2, -22, -1))
    assert live()["repeatable"] == 4 and calls["aclnnNegGetWorkspaceSize"] == 1


@under(
    slow(ASCEND.but(DIPU_ASCEND_KEPT_EXECUTORS=0)),
    slow(ASCEND.but("ascend without new addresses", without=["aclSetTensorAddr"])),
)
def test_without_reuse_every_call_is_planned():
    x = torch.ones(2).cuda()
    with counted_calls() as calls:
        assert x.neg().neg().tolist() == [1, 1]
    assert calls["aclnnNegGetWorkspaceSize"] == 2 and live()["repeatable"] == 0


@pytest.mark.slow
def test_kept_executors_are_destroyed_before_cann_ends():
    def program():
        for device in ("cuda:0", "cuda:1"):
            torch.ones(2, device=device).neg()
        assert live()["repeatable"] > 0

    ASCEND.call(program, finalizes=True)  # The stand-in's aclFinalize refuses if one is left.


@under(BARE)
@pytest.mark.breaks_rules
def test_the_stand_in_repeats_an_executor_only_as_it_was_planned():
    stream, ops = acl.start(), acl.ops
    x, y, out = (acl.Tensor(torch.full((2,), each)) for each in (1.0, 2.0, 0.0))
    described = x.describe()

    def point(tensor, target):
        return ops.aclSetTensorAddr(executor, c_size_t(0), tensor, c_void_p(target.address))

    _, earlier = acl.plan("Neg", x, out)
    _, planned = acl.plan("Neg", described, out)
    executor = planned[-1]
    assert ops.aclSetAclOpExecutorRepeatable(earlier[-1]) != 0
    assert ops.aclSetAclOpExecutorRepeatable(executor) == 0
    assert point(x.describe(), y) != 0
    for source, expected in ((x, -1), (y, -2)):
        assert point(described, source) == 0 and ops.aclnnNeg(*planned, stream) == 0
        assert out.read().tolist() == [expected] * 2
    assert point(described, out) == 0 and ops.aclnnNeg(*planned, stream) != 0
    assert ops.aclDestroyAclOpExecutor(executor) == 0 and ops.aclnnNeg(*planned, stream) != 0
