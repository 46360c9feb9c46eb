"""With default settings, autocompare passes what rounds once and flags what is less exact."""

import contextlib
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from op_tools import OpAutoCompare, OpCapture, apply_feature
from op_tools.op_runner import OpRunner
from tests.op_tools.support import Fault, captures, found, gpt2, resnet, values

aten = torch.ops.aten
HALVES = (torch.float16, torch.bfloat16)
each_half = pytest.mark.parametrize("dtype", HALVES, ids=str)


def is_device_half(value):
    return isinstance(value, torch.Tensor) and value.is_cuda and value.dtype in HALVES


class RoundsOnce(TorchDispatchMode):
    """Replaces what the device's 16-bit kernels give by the float32 result, rounded once."""

    _LEFT = (aten._to_copy, aten.native_dropout, aten.empty_like, aten.new_empty_strided)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = tree_leaves((args, kwargs))
        if func.is_view or func.overloadpacket in self._LEFT or not any(map(is_device_half, given)):
            return func(*args, **kwargs)
        wide_args, wide_kwargs = tree_map_only(
            torch.Tensor, lambda x: x.float() if is_device_half(x) else x.clone(), (args, kwargs)
        )
        if func.overloadpacket in (aten._softmax, aten._log_softmax):
            wide_args = (*wide_args[:2], False)
        wide_args = tree_map_only(torch.dtype, lambda _: torch.float32, wide_args)
        wide = func(*wide_args, **wide_kwargs)
        result = func(*args, **kwargs)
        sides = (result, wide) if result is not None else (args, wide_args)
        for ours, right in zip(*map(tree_leaves, sides), strict=True):
            if isinstance(ours, torch.Tensor) and ours.is_floating_point():
                ours.data.copy_(right)
        return result


def giving(op, compute):
    """Has the device's `op` give `compute(*args)`, which gets CPU tensors."""

    def spoil(result, *args):
        result.copy_(compute(*tree_map_only(torch.Tensor, lambda x: x.detach().cpu(), args)))

    return Fault(op, spoil)


def flagged(program, *faults):
    with contextlib.ExitStack() as stack:
        for fault in faults:
            stack.enter_context(fault)
        tool = stack.enter_context(OpAutoCompare(quiet=True, max_capture_calls=1))
        program()
    assert tool.results.calls
    assert [op.name for op in tool.results.ops if op.unchecked] == []
    return [(op.rpartition(".")[2], phase) for op, phase in found(tool)]


def full(value, dtype, *shape):
    return torch.full(shape or (4,), value, dtype=dtype, device="cuda")


def steps_from(numbers, count):
    return (numbers.view(torch.int16) + count).view(numbers.dtype)


@each_half
@pytest.mark.parametrize(("steps", "passes"), [(0, True), (1, True), (-1, True), (3, False)])
def test_result_may_be_one_step_from_the_rounded_reference(dtype, steps, passes, monkeypatch):
    x = values(256, dtype=dtype)
    fault = giving(aten.exp, lambda x: steps_from(x.double().exp().to(dtype), steps))
    assert (not flagged(x.exp, fault)) == passes
    monkeypatch.setenv("AUTOCOMPARE_ERROR_TOLERANCE", "0,0")
    assert (not flagged(x.exp, fault)) == passes


@pytest.mark.parametrize(
    ("factor", "result", "passes"),
    [
        (1e5, math.inf, True),
        (1e5, 65504, False),
        (65519, math.inf, True),
        (65521, 65504, True),
        (60000, math.inf, False),
        (1e-9, 0, True),
        (4e-8, 0, True),
        (1e-6, 0, False),
    ],
)
def test_overflow_and_underflow_are_roundings_too(factor, result, passes, monkeypatch):
    monkeypatch.setenv("AUTOCOMPARE_ERROR_TOLERANCE", "0,0")
    x, fault = full(1, torch.float16), giving(aten.mul, lambda *_: torch.tensor(result))
    assert (not flagged(lambda: x * factor, fault)) == passes


def test_replay_allows_a_step_from_the_saved_result():
    x = values(64, dtype=torch.bfloat16)
    with OpCapture(quiet=True):
        x.exp()
    runner = OpRunner(*captures())
    for steps, passes in ((1, True), (3, False)):
        with Fault(aten.exp, lambda y, _, steps=steps: y.copy_(steps_from(y, steps))):
            runner.run_forward()
        assert (not runner.differences()) == passes


@each_half
@pytest.mark.parametrize("rows", [4, 5000])
@pytest.mark.parametrize("is_stalled", [False, True])
def test_stalled_gradient_of_an_embedding_is_flagged(dtype, rows, is_stalled):
    table = values(rows, 8, dtype=dtype, requires_grad=True)
    tokens, right = full(2, torch.int64, 4096), torch.zeros(rows, 8)
    right[2] = 2 / torch.finfo(dtype).eps if is_stalled else 4096
    fault = giving(aten.embedding_dense_backward, lambda *_: right)
    findings = flagged(lambda: F.embedding(tokens, table).sum().backward(), RoundsOnce(), fault)
    assert findings == [("embedding", "backward")] * is_stalled


@pytest.mark.parametrize(("total", "passes"), [(4096, True), (2048, False)])
def test_stalled_gradient_under_autocast_is_flagged(total, passes):
    layer, images = nn.Conv2d(1, 1, 1, bias=False).cuda(), full(1, torch.float32, 1, 1, 64, 64)

    def step():
        with torch.autocast("cuda", torch.float16):
            result = layer(images)
        result.float().sum().backward()

    fault = Fault(aten.convolution_backward, lambda results, *_: results[1].fill_(total))
    assert flagged(step, RoundsOnce(), fault) == ([] if passes else [("conv2d", "backward")])


def test_overflow_inside_a_loss_is_flagged():
    logits, labels = full(0, torch.float16, 64, 50), full(0, torch.int64, 64)
    fault = Fault(aten.nll_loss_forward, lambda results, *_: results[0].fill_(math.inf))
    assert flagged(lambda: F.cross_entropy(logits, labels), RoundsOnce()) == []
    assert flagged(lambda: F.cross_entropy(logits, labels), fault) == [("cross_entropy", "forward")]


@each_half
def test_rounded_coordinates_are_flagged(dtype):
    image, grid = values(1, 1, 64, 64, dtype=dtype), values(1, 8, 8, 2).tanh().to(dtype)

    def sampled(image, grid, *_):
        pixels = ((grid.double() + 1) * 63 / 2).to(dtype).double()
        return F.grid_sample(image.double(), pixels * 2 / 63 - 1, align_corners=True)

    def program():
        F.grid_sample(image, grid, align_corners=True)

    assert flagged(program, RoundsOnce()) == []
    assert flagged(program, giving(aten.grid_sampler_2d, sampled)) == [("grid_sample", "forward")]


@pytest.mark.parametrize("has_autocast", [False, True])
@pytest.mark.parametrize("kind", [float, torch.tensor])
@pytest.mark.parametrize(
    ("op", "dtype", "value", "number"),
    [("sub", torch.bfloat16, 100, 99.9), ("add", torch.float16, -60000, 1e5)],
)
def test_rounded_number_is_flagged(op, dtype, value, number, kind, has_autocast):
    x, function, operand = full(value, dtype), getattr(torch, op), kind(number)

    def program():
        with torch.autocast("cuda", dtype, has_autocast):
            function(x, operand)

    right = giving(getattr(aten, op), lambda x, _: function(x.float(), number))
    wrong = giving(getattr(aten, op), lambda x, _: function(x, torch.tensor(number).to(dtype)))
    assert flagged(program, right) == []
    assert flagged(program, wrong) == [(op, "forward")]


def test_float32_norm_that_drifts_as_the_cpus_does_is_flagged():
    x = full(0.1, torch.float32, 1 << 20)
    drifting = giving(aten.linalg_vector_norm, lambda x, *_: x.norm(3))
    exact = giving(aten.linalg_vector_norm, lambda x, *_: x.double().norm(3))
    assert flagged(lambda: torch.linalg.vector_norm(x, 3), exact) == []
    assert len(flagged(lambda: torch.linalg.vector_norm(x, 3), drifting)) == 1


@each_half
def test_call_that_names_a_dtype_is_judged_in_float64(dtype):
    x = full(1, torch.float32, 4096)
    stalled = giving(aten.sum, lambda *_: torch.tensor(2 / torch.finfo(dtype).eps))
    assert flagged(lambda: x.sum(dtype=dtype), stalled) == [("sum", "forward")]
    cancelling = torch.tensor([1000.1, -1000.0], device="cuda")  # They are cast before the sum.
    assert flagged(lambda: cancelling.sum(dtype=dtype), giving(aten.sum, lambda *_: 0)) == []


@pytest.mark.parametrize(("error", "passes"), [(0, True), (2e-4, False)])
def test_float32_product_may_add_its_terms_in_any_order(error, passes):
    left, right = values(16, 2048) * 10, values(2048, 16, seed=1) * 10

    def one_by_one(left, right):
        total = torch.zeros(16, 16)
        for column, row in zip(left.T, right, strict=True):
            total += column.outer(row)
        return total * (1 + error)

    assert (not flagged(lambda: left @ right, giving(aten.mm, one_by_one))) == passes


@each_half
@pytest.mark.parametrize(("error", "passes"), [(0, True), (0.1, False)])
def test_gradient_may_come_from_the_rounded_result(dtype, error, passes):
    x, incoming = values(8, 64, dtype=dtype, requires_grad=True), values(8, 64, seed=1) * 1000
    fault = Fault(aten.tanh_backward, lambda result, *_: result.mul_(1 + error))
    findings = flagged(lambda: x.tanh().backward(incoming.to(dtype)), RoundsOnce(), fault)
    assert findings == ([] if passes else [("tanh", "backward")])


LAYERS = {
    "group norm": lambda: nn.GroupNorm(8, 16),
    "recurrent": lambda: nn.GRU(16, 16),
    "encoder": lambda: nn.TransformerEncoderLayer(16, 2, 32, dropout=0),
}


@each_half
@pytest.mark.parametrize("name", LAYERS)
def test_composite_may_round_between_its_kernels(name, dtype):
    torch.manual_seed(0)
    layer, x = LAYERS[name]().to("cuda", dtype), values(6, 16, 16, dtype=dtype, requires_grad=True)

    def program():
        result = tree_leaves(layer(x * 4 + 4))[0]
        result.backward(values(*result.shape, dtype=dtype, seed=1) * 30)

    assert flagged(program, RoundsOnce()) == []


@each_half
@pytest.mark.parametrize(("error", "passes"), [(0, True), (0.2, False)])
def test_attention_may_round_its_weights(dtype, error, passes):
    query, key, value = values(3, 1, 2, 64, 16, dtype=dtype)
    value = value * 8
    weights = (query.float() @ key.float().mT / 4).softmax(-1).to(dtype)
    result = (weights.float() @ value.float() * (1 + error)).to(dtype)

    class Fused(TorchDispatchMode):
        """In inference mode it is shown the op whole."""

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is aten.scaled_dot_product_attention.default and args[0].is_cuda:
                return result
            return func(*args, **(kwargs or {}))

    with torch.inference_mode():
        inputs = [x.clone() for x in (query, key, value)]
        assert (not flagged(lambda: F.scaled_dot_product_attention(*inputs), Fused())) == passes


def signed_tanh(x):
    return (x * 2).sgn() * x.tanh()  # The gradient of `sgn` is a tensor with no memory.


def test_own_function_may_round_between_its_ops():
    x = values(256, dtype=torch.bfloat16, requires_grad=True)
    with apply_feature(f"{__name__}.signed_tanh", "autocompare", quiet=True) as applied:
        signed_tanh(x).backward(values(256, dtype=torch.bfloat16, seed=1) * 100)
    assert applied.results.calls
    assert found(applied) == []


def test_jump_of_a_function_is_not_taken_for_rounding():
    whole = torch.arange(64.0, device="cuda")
    assert flagged(whole.floor, giving(aten.floor, lambda x: x - 1)) == [("floor", "forward")]


DTYPE_BOUND = {
    "view": lambda x: x.view(torch.int16).view(x.dtype),
    "casts": lambda x: x.float().to(x.dtype).long(),
    "equal to a number": lambda x: (x == 0.1, x > 0.1, x.clone().eq_(0.1)),
    "limit": lambda x: x.requires_grad_().clamp(max=0.1).sum().backward(),
    "nextafter": lambda x: x.nextafter(x + 1),
    "nan_to_num": lambda x: (x / 0).nan_to_num(),
    "default eps": lambda x: F.rms_norm(x * 1e-3, x.shape),
    "float32 softmax": lambda x: x.softmax(0, dtype=torch.float32),
    "floor of a quotient": lambda x: (x.float().round() // 0.1, x.float().round() % 0.1),
    "rank": lambda x: torch.linalg.matrix_rank(x.float().exp().outer(x.float().sin())),
    "no float64 kernel": lambda x: torch._amp_foreach_non_finite_check_and_unscale_(
        [x], full(0, torch.float32, 1), full(0.5, torch.float32, 1)
    ),
}


@pytest.mark.parametrize("dtype", [*HALVES, torch.float32], ids=str)
@pytest.mark.parametrize("name", DTYPE_BOUND)
def test_op_whose_meaning_depends_on_the_dtype_passes(name, dtype):
    x = values(16, dtype=dtype)
    x[0] = 0.1
    assert flagged(lambda: DTYPE_BOUND[name](x)) == []


@pytest.mark.parametrize(
    ("places", "stable", "passes"),
    [([2, 0, 1], False, True), ([2, 0, 1], True, False), ([0, 0, 1], False, False)],
)
def test_sort_may_break_ties_either_way_unless_it_is_stable(places, stable, passes):
    x = torch.tensor([1.0, 2.0, 1.0], device="cuda", requires_grad=True)
    fault = Fault(aten.sort, lambda results, *_: results[1].copy_(torch.tensor(places)))
    findings = flagged(lambda: x.sort(stable=stable).values.backward(values(3)), fault)
    assert (not findings) == passes


class LargestDouble(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.dtype == torch.float64:
            self.size = max(self.size, result.numel())
        return result


@pytest.mark.parametrize(
    "look_up",
    [
        lambda table, rows: F.embedding(rows, table, padding_idx=7),
        lambda table, rows: F.embedding(rows, table, padding_idx=-1, scale_grad_by_freq=True),
        lambda table, rows: F.embedding_bag(rows[None], table),
        lambda table, rows: table[rows - 8],
        lambda table, rows: table.index_select(0, rows),
        lambda table, rows: table.detach().gather(0, rows[:, None]),
    ],
)
def test_lookup_converts_only_the_rows_that_it_reads(look_up):
    table, rows = values(1000, 8, requires_grad=True), torch.tensor([900, 7, 3, 900]).cuda()

    def program():
        result = look_up(table, rows)
        if result.requires_grad:
            result.backward(values(*result.shape))

    largest = LargestDouble()
    assert flagged(program, largest) == []
    assert largest.size <= 4 * 8


@pytest.mark.parametrize("model", [gpt2, resnet])
@pytest.mark.parametrize(
    ("weights", "autocast", "scale"),
    [
        (torch.bfloat16, None, 1024),
        (torch.float32, torch.bfloat16, 1024),
        (torch.float32, torch.float16, 2**16),
        (torch.float32, torch.float16, 2**21),  # Gradients overflow, as under a GradScaler.
        (torch.float32, None, 2**16),
    ],
    ids=str,
)
@pytest.mark.slow
def test_right_training_step_raises_no_flag(model, weights, autocast, scale):
    torch.manual_seed(0)
    network, loss = model()
    network.to(weights).register_forward_pre_hook(
        lambda _, inputs: tuple(x.to(weights) if x.is_floating_point() else x for x in inputs)
    )
    optimizer = torch.optim.AdamW(network.parameters())

    def step():
        with torch.autocast("cuda", autocast, autocast is not None):
            result = loss()
        (result * scale).backward()  # It lifts the gradients above the absolute tolerance.
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()

    assert flagged(step, RoundsOnce()) == []
