"""Foreach ops: the kernels, the rule that picks them, and the same ops on single tensors."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_dipu
from tests.kernels.support import (
    FLOATS,
    assert_as_close,
    by_kernel,
    everywhere,
    quick,
    routed,
    ulps,
)

pytestmark = everywhere

UNARY = ["erf", "erfc", "exp", "expm1", "log", "log2", "log10", "log1p", "neg", "floor", "frac"]
UNARY += ["abs", "sqrt", "reciprocal"]
BINARY = ["add", "sub", "mul", "div", "maximum", "minimum", "clamp_min", "clamp_max"]
FOR_INTEGERS = {"neg", "floor", "abs", "addcmul", *BINARY} - {"div"}
# The arguments after the first: a Tensor list, a Scalar, or a List of scalars.
CALLS = [(name, "") for name in UNARY] + [(name, rest) for name in BINARY for rest in "TSL"]
CALLS += [("lerp", "TT"), ("lerp", "TS"), ("lerp", "TL")]
CALLS += [(name, rest) for name in ("addcmul", "addcdiv") for rest in ("TTS", "TTL")]
ODD = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan, 1e-40, 1e-7, 88.7, -103.0, 1e30]
LIMITS = {"SIM": (16, 24)}.get(torch_dipu.vendor_type, (math.inf, math.inf))


def foreach(name, in_place=False):
    return getattr(torch, f"_foreach_{name}{'_' * in_place}")


def make_arguments(rest, sizes, dtype):
    def tensors():
        if dtype == torch.int32:
            return [torch.randint(-(2**31), 2**31, (size,), dtype=dtype) for size in sizes]
        made = [torch.randn(size) * 3 for size in sizes]
        for each in made:
            each[::5] = torch.tensor(ODD)[torch.randint(len(ODD), each[::5].shape)]
        return [each.to(dtype) for each in made]

    numbers = [
        i % 5 - 7 if dtype == torch.int32 else i % 5 * 0.375 - 0.25 for i in range(len(sizes))
    ]
    return [{"T": tensors, "S": lambda: numbers[0], "L": lambda: numbers}[k]() for k in "T" + rest]


def moved(arguments, *where):
    is_tensors = [isinstance(each, list) and torch.is_tensor(each[0]) for each in arguments]
    return [
        [tensor.to(*where, copy=True) for tensor in each] if moves else each
        for each, moves in zip(arguments, is_tensors, strict=True)
    ]


def one_by_one(name, arguments):
    results = []
    for i, first in enumerate(arguments[0]):
        rest = [each[i] if isinstance(each, list) else each for each in arguments[1:]]
        if name.startswith("addc"):
            results.append(getattr(torch, name)(first, *rest[:2], value=rest[2]))
        else:
            single = {"maximum": "clamp_min", "minimum": "clamp_max"}.get(name, name)
            results.append(getattr(torch, single)(first, *rest))
    return results


def assert_same(got, wanted):
    torch.testing.assert_close(list(got), list(wanted), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("name", "rest"), CALLS)
def test_every_form_is_as_close_as_pytorchs_and_equals_the_single_op(name, rest):
    torch.manual_seed(0)
    for dtype in FLOATS + [torch.int32] * (name in FOR_INTEGERS):
        arguments = make_arguments(rest, [0, 1, 15, 16, 17, 1000], dtype)
        device = moved(arguments, "cuda")
        got = by_kernel(lambda device=device: foreach(name)(*device))
        on_cpu = foreach(name)(*arguments)
        exact = on_cpu if dtype == torch.int32 else foreach(name)(*moved(arguments, torch.double))
        assert_as_close(torch.cat(got), torch.cat(on_cpu), torch.cat(exact))
        assert_same(got, one_by_one(name, device))
        by_kernel(lambda device=device: foreach(name, in_place=True)(*device))
        assert_same(device[0], got)
        assert {each._version for each in device[0]} == {1}


@pytest.mark.parametrize("name", UNARY)
def test_functions_are_rounded_correctly_over_their_whole_range(name):
    every_half = torch.arange(-(2**15), 2**15).short()
    floats = torch.arange(-(2**31), 2**31, 40_009).int().view(torch.float32)
    for x in (floats, every_half.view(torch.float16), every_half.view(torch.bfloat16)):
        (got,) = foreach(name)([x.cuda()])
        assert ulps(got.cpu(), getattr(torch, name)(x.double())).max() < 0.52


@pytest.mark.parametrize("count", [1, 20, 50, 1000])
@pytest.mark.parametrize("in_place", [False, True])
def test_long_lists_are_split_at_the_vendors_limit(count, in_place):
    arguments = make_arguments("TTL", [i % 70 for i in range(count)], torch.float32)
    device = moved(arguments, "cuda")
    wanted = one_by_one("addcmul", device)
    got, launches = routed(lambda: foreach("addcmul", in_place)(*device))
    calls = max(1, math.ceil(count / LIMITS[in_place]))
    assert launches == [("kernel", f"_foreach_addcmul{'_' * in_place}.ScalarList")] * calls
    assert_same(device[0] if in_place else got, wanted)


def test_number_that_the_kernel_declines_late_in_a_list_is_applied_once():
    tensors = [torch.ones(3, dtype=torch.half).cuda() for _ in range(40)]
    factors = [2.0] * 39 + [1e5]
    for results in (torch._foreach_mul(tensors, factors), torch._foreach_mul_(tensors, factors)):
        assert [each[0].item() for each in results] == [2.0] * 39 + [math.inf]


def shifted(x):
    return [x[:4], x[1:5]]


@pytest.mark.parametrize(
    "make",
    [
        lambda x, y: ([x, y.half()], [y, x.half()]),
        lambda x, y: ([x[::2], y[:3]], [y[::2].clone(), y[3:]]),
        lambda x, y: ([x.view(2, 3)], [y.view(3, 2).t()]),
        lambda x, y: ([x.view(2, 3)], [y[:3]]),
        lambda x, y: ([x, y], [y, x]),
        lambda x, y: ([x, x], [y, y]),
        lambda x, y: (shifted(x), shifted(y)),
        lambda x, y: ([x], [y.long()]),
        lambda x, y: ([x], [y._neg_view()]),
        lambda x, y: ([x.int()], 0.5),
        lambda x, y: ([x[0].half()], y[1]),
        lambda x, y: ([x[:2], x[2:]], x[1]),
        lambda x, y: ([x.cfloat()], 2j),
        lambda x, y: ([x[:4]], [x[1:5]]),
        lambda x, y: ([x, y], [x]),
        lambda x, y: ([], 2),
    ],
)
@pytest.mark.parametrize("in_place", [False, True])
def test_mixed_and_aliased_lists_give_what_the_cpu_gives(make, in_place):
    def outcome(device):
        arguments = make(torch.arange(1.0, 7, device=device), torch.arange(2.0, 8, device=device))
        try:
            return [each.cpu() for each in foreach("mul", in_place)(*arguments)], None
        except RuntimeError as error:
            return [], str(error)

    (got, error), (wanted, wanted_error) = outcome("cuda"), outcome("cpu")
    assert error == wanted_error
    assert_same(got, wanted)


def test_mixed_list_goes_tensor_by_tensor_with_the_same_bits():
    tensors = [torch.randn(100).cuda(), torch.randn(100).half().cuda()]
    got, launches = routed(lambda: torch._foreach_erf(tensors))
    assert launches == [("kernel", "erf")] * 2
    assert_same(got, [torch._foreach_erf([each])[0] for each in tensors])


def test_results_keep_a_gapless_layout():
    x = torch.randn(2, 3, 4, 5).cuda().contiguous(memory_format=torch.channels_last)
    (got,) = by_kernel(lambda: torch._foreach_add([x], [x], alpha=2))
    assert got.stride() == x.stride()
    assert torch.equal(got, x * 3)


@pytest.mark.parametrize("order", [1, 2, math.inf])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_gradient_clipping_needs_no_fallback_for_the_gradients(order, dtype):
    torch.manual_seed(0)
    gradients = [torch.randn(size).to(dtype) for size in (1, 33, 5000)]
    parameters = [torch.empty_like(each, device="cuda") for each in gradients]
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient.cuda()
    total, launches = routed(lambda: torch.nn.utils.clip_grad_norm_(parameters, 0.5, order))
    assert {("kernel", "_foreach_norm.Scalar"), ("kernel", "_foreach_mul_.Tensor")} <= set(launches)
    exact = torch.cat(gradients).double()
    tolerance = {"rtol": 4 * torch.finfo(dtype).eps, "atol": 1e-7}
    torch.testing.assert_close(total.cpu().double(), exact.norm(order), **tolerance)
    clipped = torch.cat([each.grad for each in parameters]).cpu().double()
    torch.testing.assert_close(clipped, exact * 0.5 / exact.norm(order), **tolerance)


def test_zero_clears_only_its_tensors():
    whole = torch.ones(40, dtype=torch.int64).cuda()
    by_kernel(lambda: torch._foreach_zero_([whole[1:20], whole[21:39]]))
    assert whole.nonzero().flatten().tolist() == [0, 20, 39]


@quick
@given(
    st.lists(st.integers(1, 3), max_size=4),
    st.randoms(use_true_random=False),
    st.sampled_from([torch.neg, lambda x: x * 2, lambda x: x + x, lambda x: 2 - x]),
)
def test_single_ops_give_the_strides_that_pytorch_gives(sizes, random, op):
    x = torch.randn(sizes).permute(random.sample(range(len(sizes)), len(sizes)))
    got = op(torch.empty_strided(x.shape, x.stride(), device="cuda").copy_(x))
    torch.testing.assert_close(got.cpu(), op(x), rtol=0, atol=0)
    assert got.stride() == op(x).stride()


def test_single_ops_write_in_place_and_to_out():
    x, out = torch.arange(4.0).cuda(), torch.empty(4).cuda()
    assert by_kernel(lambda: torch.add(x.mul_(x), 1, alpha=3, out=out)) is out
    assert out.tolist() == [3, 4, 7, 12]
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].add_(x[:-1])


def test_threads_share_a_list_of_uneven_tensors():
    tensors = [torch.randn(size).cuda() for size in (5, 300_001, 0, 70_000, 257, 100_003)]
    wanted, before = [each.cpu() + 1 for each in tensors], torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        by_kernel(lambda: torch._foreach_add_(tensors, 1))
    finally:
        torch.set_num_threads(before)
    assert_same([each.cpu() for each in tensors], wanted)
