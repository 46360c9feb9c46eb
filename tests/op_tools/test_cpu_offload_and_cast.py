"""The two tools that run an op on stand-ins for its tensors."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import op_tools
from op_tools import OpDtypeCast, OpFallback
from tests.op_tools.support import RESULTS, Fault, handled, table_rows, values

aten = torch.ops.aten


def assign(x, y):
    x[0] = y[1]
    x[x > 1] = 0


def write_through_views(x, y):
    x.view(-1)[1:3].zero_()
    x.t()[0].add_(1)
    x.reshape(-1).mul_(2)
    x.contiguous().flatten().neg_()
    for half in x.chunk(2):
        half += 1


def normalise(x, y):
    return F.batch_norm(x, y[0], y[1].abs_(), training=True)


@pytest.mark.parametrize(
    "program",
    [
        assign,
        write_through_views,
        normalise,
        lambda x, y: x.add_(y),
        lambda x, y: x.add_(x),
        lambda x, y: x[0].add_(x[1]),
        lambda x, y: x.copy_(y.cpu()),
        lambda x, y: x.t_(),
        lambda x, y: x.resize_(2),
        lambda x, y: F.relu(x, inplace=True),
        lambda x, y: F.dropout(x, training=False),
        lambda x, y: torch.add(x, 1, out=y),
        lambda x, y: torch.add(x[0], 1, out=y[:, 1]),
        lambda x, y: torch.add(x, 1, out=y.resize_(0)),
        lambda x, y: torch.sort(x, out=(y, x.new_empty(0, dtype=torch.long))),
        lambda x, y: torch._foreach_mul_([x, y], 2),
        lambda x, y: torch.einsum("ij->ji", x).zero_(),
        lambda x, y: torch.broadcast_tensors(x, y[0])[0].zero_(),
        lambda x, y: nn.init.constant_(x, 3),
        lambda x, y: (x.cpu(), x.to("cuda:1"), x.tolist(), x.sum().item()),
    ],
)
@pytest.mark.parametrize("kind", [OpFallback, OpDtypeCast])
@pytest.mark.parametrize("inference", [False, True])
def test_writes_and_aliases_are_as_without_the_tool(program, kind, inference, monkeypatch):
    monkeypatch.setenv("OP_DTYPE_CAST_DICT", "float32->float64")

    def outcome():
        with torch.inference_mode(inference):
            x, y = values(4, 4), values(4, 4, seed=1)
            result = program(x, y)
        return x, y, result, result is x, result is y

    expected = outcome()
    with kind(quiet=True):
        actual = outcome()
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("kind", [OpFallback, OpDtypeCast])
def test_gradients_flow_through_writes(kind, monkeypatch):
    monkeypatch.setenv("OP_DTYPE_CAST_DICT", "float32->float64")

    def gradient():
        x = values(3, 3, requires_grad=True)
        y, buffer = x * 2, torch.zeros(2, 3, device="cuda")
        y[1:].mul_(x[0]).relu_()
        buffer[0] = y[2].exp()
        (y.sum() + buffer.sum()).backward()
        return x.grad

    expected = gradient()
    with kind():
        actual = gradient()
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda weight, index: F.embedding(index, weight, sparse=True),
        lambda weight, index: F.embedding(index, weight, max_norm=0.5),
        lambda weight, index: F.embedding_bag(index, weight, sparse=True),
        lambda weight, index: torch.gather(weight, 0, index, sparse_grad=True),
    ],
)
@pytest.mark.parametrize("kind", [OpFallback, OpDtypeCast])
def test_embeddings_keep_sparse_gradients_and_renormalised_weights(call, kind, monkeypatch):
    monkeypatch.setenv("OP_DTYPE_CAST_DICT", "float32->float64")

    def outcome():
        weight = values(4, 2, requires_grad=True)
        call(weight, torch.tensor([[0, 2]], device="cuda")).sum().backward()
        return weight, weight.grad

    expected = outcome()
    with kind():
        actual = outcome()
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("kind", [OpFallback, OpDtypeCast])
def test_write_to_a_leaf_is_still_refused(kind):
    x = values(2, dtype=torch.float16, requires_grad=True)
    before = x.detach().clone()
    with kind(), pytest.raises(RuntimeError, match="leaf Variable"):
        x.add_(1)
    assert torch.equal(x, before)


@pytest.mark.parametrize("op", [aten.tanh, aten.tanh_backward])
@pytest.mark.parametrize("reentrant", [None, False, True])
def test_fallback_cures_forward_backward_and_recomputation(op, reentrant, monkeypatch):
    monkeypatch.setenv("OP_FALLBACK_LIST", "torch.tanh")
    x = values(3, requires_grad=True)
    with Fault(op), OpFallback():
        y = (
            torch.tanh(x)
            if reentrant is None
            else checkpoint(torch.tanh, x, use_reentrant=reentrant)
        )
        y.sum().backward()
    torch.testing.assert_close((y, x.grad), (x.tanh(), 1 - x.tanh() ** 2))


def test_fallback_prints_both_sides_and_returns_to_the_arguments_device(capsys):
    x = values(2).to("cuda:1")
    with OpFallback():
        result = torch.neg(x)
    assert result.device == x.device
    assert [row[:2] for row in table_rows(capsys.readouterr().out)[1:]] == [
        ["torch.neg input(device)", "cuda:1"],
        ["torch.neg input(cpu)", "cpu"],
        ["torch.neg output(device)", "cuda:1"],
        ["torch.neg output(cpu)", "cpu"],
    ]
    op_tools.reset()
    assert not RESULTS.exists()


def test_fallback_widens_halves_that_the_cpu_lacks_and_keeps_the_gradient():
    x = (torch.eye(2, device="cuda") * 2).half().requires_grad_()
    with OpFallback():
        inverse = torch.linalg.inv(x)
    inverse.trace().backward()
    identity = torch.eye(2, device="cuda", dtype=torch.float16)
    torch.testing.assert_close((inverse, x.grad), (identity / 2, identity / -4))


def test_fallback_runs_an_op_that_returns_nothing_once():
    devices = []
    with torch.library._scoped_library("counted", "DEF") as library:
        library.define("bump(Tensor(a!) x) -> ()")
        library.impl(
            "bump", lambda x: devices.append(x.add_(1).device.type), "CompositeExplicitAutograd"
        )
        x = torch.zeros(1, device="cuda")
        with OpFallback():
            torch.ops.counted.bump(x)
    assert (devices, x.item()) == (["cpu"], 1)


def test_fallback_moves_a_random_op_only_when_it_is_named(monkeypatch):
    x = values(8)
    with OpFallback() as tool:
        torch.rand_like(x)
        assert handled(tool) == {}
        monkeypatch.setenv("OP_FALLBACK_LIST", "torch.rand_like")
        assert torch.rand_like(x).is_cuda
    assert handled(tool) == {"torch.rand_like": 1}


@pytest.mark.parametrize(
    "call",
    [
        F.linear,
        torch.add,
        lambda x, y: F.softmax(x.half(), 0),
        lambda x, y: x.half().sum(),
        lambda x, y: F.layer_norm(x.half(), (4,), y[0]),
        lambda x, y: F.mse_loss(x.half(), y.half()),
    ],
)
@pytest.mark.parametrize("kind", [OpFallback, OpDtypeCast])
def test_results_keep_autocasts_dtypes(call, kind):
    x, y = values(4, 4), values(4, 4, seed=1)
    with torch.autocast("cuda"):
        expected = call(x, y)
        with kind():
            actual = call(x, y)
    torch.testing.assert_close(actual, expected, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("target", ["bfloat16", "float32", "float64"])
def test_cast_replaces_the_dtype_that_autocast_would_choose(target, monkeypatch):
    monkeypatch.setenv("OP_DTYPE_CAST_DICT", f"float16->{target}")
    x, seen = values(2, 2), []
    with Fault(aten.mm, lambda result, *_: seen.append(result.dtype)), torch.autocast("cuda"):
        with OpDtypeCast():
            result = x @ x @ x
    assert seen == [getattr(torch, target)] * 2
    assert result.dtype == torch.float16


def test_cast_runs_forward_and_backward_in_the_new_dtype(capsys):
    x, seen = values(2, dtype=torch.float16, requires_grad=True), []

    def note(result, *_):
        seen.append(result.dtype)

    with Fault(aten.tanh, note), Fault(aten.tanh_backward, note):
        with OpDtypeCast():
            y = torch.tanh(x)
        y.sum().backward()
    assert seen == [torch.float32] * 2
    assert y.dtype == x.grad.dtype == torch.float16
    assert [row[:3] for row in table_rows(capsys.readouterr().out)] == [
        ["name", "target", "action"],
        ["torch.tanh", "input[0]", "torch.float16 -> torch.float32"],
        ["torch.tanh", "output[0]", "torch.float32 -> torch.float16"],
    ]


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize(
    "call",
    [
        lambda half, brain, single: half + half,
        lambda half, brain, single: brain + brain,
        lambda half, brain, single: half + brain,
        lambda half, brain, single: half + single,
        lambda half, brain, single: half * single[0],
        lambda half, brain, single: half.add_(single),
        lambda half, brain, single: half.max(dim=0),
        lambda half, brain, single: half > brain,
        lambda half, brain, single: torch.native_layer_norm(half, (4,), None, None, 1e-5),
        lambda half, brain, single: half[half > 0],
        lambda half, brain, single: torch.complex(half, half, out=half.chalf()).cfloat(),
        lambda half, brain, single: torch._foreach_neg([half, brain, single]),
        lambda half, brain, single: (half.float(), single.half(), half.sum(dtype=torch.float32)),
        lambda half, brain, single: (half.new_ones(2), torch.ones_like(brain)),
    ],
)
def test_cast_restores_each_results_own_dtype(call):
    def outcome():
        dtypes = (torch.float16, torch.bfloat16, torch.float32)
        return call(*(values(4, dtype=dtype) for dtype in dtypes))

    expected = outcome()
    with OpDtypeCast():
        actual = outcome()
    torch.testing.assert_close(actual, expected, rtol=1e-2, atol=1e-2)
