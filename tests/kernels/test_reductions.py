"""The reduction kernels against float64."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.support import (
    FLOATS,
    assert_as_close,
    by_kernel,
    everywhere,
    laid_out,
    layouts,
    on_device,
    quick,
    routed,
    ulps,
)

pytestmark = everywhere


def norm(order):
    return lambda x, dim, keepdim: torch.linalg.vector_norm(x, order, dim, keepdim)


def spread(function):
    return lambda x, dim, keepdim: function(x, dim, correction=0, keepdim=keepdim)


OVER_ANY_DIMS = {
    "sum": torch.sum,
    "mean": torch.mean,
    "amax": torch.amax,
    "amin": torch.amin,
    "std": spread(torch.std),
    "var": spread(torch.var),
    "var_mean": spread(torch.var_mean),
    "std_mean": spread(torch.std_mean),
    "logsumexp": torch.logsumexp,
    "l1": norm(1),
    "l2": norm(2),
    "linf": norm(math.inf),
    "any": torch.any,
    "all": torch.all,
    "count_nonzero": lambda x, dim, keepdim: torch.count_nonzero(x, dim),
}
OVER_ONE_DIM = {
    "prod": torch.prod,
    "argmax": torch.argmax,
    "argmin": torch.argmin,
    "softmax": lambda x, dim, keepdim: x.softmax(dim),
    "log_softmax": lambda x, dim, keepdim: x.log_softmax(dim),
}
REDUCTIONS = OVER_ANY_DIMS | OVER_ONE_DIM
# These take float32 exponentials of rounded differences, as PyTorch's do.
SLACK = dict.fromkeys(["softmax", "log_softmax", "logsumexp"], 2)


def check(name, x, dims, keepdim=False):
    reduce = REDUCTIONS[name]
    dims = dims[0] if name in OVER_ONE_DIM else dims
    device = on_device(x)
    got = by_kernel(lambda: reduce(device, dims, keepdim))
    wanted = reduce(x, dims, keepdim), reduce(x.double(), dims, keepdim)
    assert_as_close(got, *wanted, SLACK.get(name, 0))
    if isinstance(got, torch.Tensor):
        assert got.is_contiguous()


@pytest.mark.parametrize("name", REDUCTIONS)
@quick
@given(layouts(), st.sampled_from(FLOATS), st.booleans(), st.randoms(use_true_random=False))
def test_any_dims_strides_and_alignment(name, layout, dtype, keepdim, random):
    torch.manual_seed(random.randrange(1000))
    x = laid_out(layout, lambda n: (torch.randn(n) * (torch.rand(n) < 0.99)).to(dtype))
    if name == "prod":
        x = laid_out(layout, lambda n: (1 + torch.randn(n) / 64).to(dtype))
    rank = max(x.dim(), 1)
    dims = random.sample(range(rank), random.randint(1, rank))
    check(name, x, [dim - rank * random.randint(0, 1) for dim in dims], keepdim)


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nan_and_infinities_at_any_place(name, dtype):
    odd = [[math.nan], [math.inf], [-math.inf], [math.inf, -math.inf], [math.inf, math.nan]]
    for length in (3, 16, 77):
        rows = []
        for values in odd:
            for place in (0, length // 2, length - 1):
                rows.append(torch.linspace(0.5, 1.5, length))
                for shift, value in enumerate(values):
                    rows[-1][place - shift] = value
        rows += [torch.full((length,), value) for value in (-math.inf, math.inf, -0.0)]
        x = torch.stack(rows).to(dtype)
        if name.endswith("_mean"):  # PyTorch's running mean makes NaN of an infinite one.
            x = x[~x.isinf().any(1)]
        check(name, x, [1])
        check(name, x.t().contiguous(), [0])


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("shape", [(3, 140_001), (600, 2100), (70_001, 3), (70_001, 9)], ids=str)
def test_runs_of_many_tiles(name, shape):
    torch.manual_seed(0)
    x = torch.randn(shape) if name != "prod" else 1 + torch.randn(shape) / 512
    check(name, x, [int(shape[0] < shape[1])])


@quick
@given(layouts(), st.sampled_from(FLOATS), st.sampled_from([torch.argmax, torch.argmin]))
def test_ties_go_to_the_first_index(layout, dtype, find):
    torch.manual_seed(0)
    x = laid_out(layout, lambda n: torch.tensor([-0.0, 0.0, 0.0, -1])[torch.randint(4, (n,))])
    x, device = x.contiguous(), on_device(laid_out(layout, lambda n: torch.empty(n, dtype=dtype)))
    device = on_device(x.to(dtype)) if 0 in device.stride() else device.copy_(x)
    for dim in [None, *range(x.dim())]:
        assert torch.equal(by_kernel(lambda dim=dim: find(device, dim)).cpu(), find(x, dim))


@pytest.mark.parametrize("dim", [0, 1, None])
def test_large_mean_leaves_a_small_variance_exact(dim):
    torch.manual_seed(0)
    x = 1e6 + torch.randn(700, 300) / 4
    device = x.cuda()
    assert ulps(by_kernel(lambda: device.var(dim)).cpu(), x.double().var(dim)).max() < 0.51


@pytest.mark.parametrize("name", SLACK)
@pytest.mark.parametrize("dim", [0, 1])
def test_exponential_ones_are_as_close_as_pytorchs_on_average(name, dim):
    torch.manual_seed(0)
    x, reduce = torch.randn(600, 700) * 3, REDUCTIONS[name]
    exact = reduce(x.double(), dim, False)
    ours, theirs = (ulps(reduce(each, dim, False).cpu(), exact).mean() for each in (x.cuda(), x))
    assert ours <= theirs


@pytest.mark.parametrize(
    "dtype",
    [torch.bool, torch.uint8, torch.int32, torch.int64, torch.cfloat, torch.cdouble],
    ids=str,
)
@quick
@given(layout=layouts(), share=st.sampled_from([0.0, 0.001, 0.5, 0.999, 1.0]))
def test_truth_of_other_dtypes(dtype, layout, share):
    torch.manual_seed(0)
    # Only one part of each number is set.
    lone = {torch.int64: 1 << 40, torch.int32: -(1 << 31), torch.cfloat: 1j, torch.cdouble: 1e-320j}
    zero = torch.tensor(complex(-0.0, -0.0) if dtype.is_complex else 0, dtype=dtype)
    one = torch.tensor(lone.get(dtype, 2), dtype=dtype)
    x = laid_out(layout, lambda n: torch.where(torch.rand(n) < share, one, zero))
    device = on_device(x)
    for reduce in (torch.any, torch.all, torch.count_nonzero):
        for dims in [(), *((dim,) for dim in range(x.dim()))]:
            got = by_kernel(lambda reduce=reduce, dims=dims: reduce(device, *dims))
            wanted = reduce(x != 0, *dims).to(reduce(x, *dims).dtype)
            torch.testing.assert_close(got.cpu(), wanted)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_results_do_not_depend_on_the_threads(name):
    torch.manual_seed(0)
    x, before, results = torch.randn(300, 1100).cuda(), torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            views = [(x, 0), (x, 1), (x.flatten(), 0)]
            results.append([REDUCTIONS[name](view, dim, False) for view, dim in views])
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.max(),
        lambda x: x.min(),
        lambda x: x.prod(),
        lambda x: x.std(),
        lambda x: x.var(1, correction=2.5),
        lambda x: x.any(),
        lambda x: x.count_nonzero(),
        lambda x: x.norm(),
        lambda x: torch.ops.aten.norm(x, 1, [0], True),
        lambda x: x.argmin(keepdim=True),
        lambda x: x.sum(0, dtype=torch.float32),
        lambda x: x.mean(dtype=torch.float32),
        lambda x: x.softmax(1, dtype=torch.float32),
        lambda x: torch.linalg.vector_norm(x, dtype=torch.float32),
    ],
)
def test_other_overloads_reach_the_same_kernels(call):
    x = torch.linspace(0.5, 1.5, 35).view(5, 7).half()
    device = x.cuda()
    torch.testing.assert_close(by_kernel(lambda: call(device)).cpu(), call(x), rtol=4e-3, atol=0)


@pytest.mark.parametrize("make", [lambda: (5,), lambda: (0,), lambda: (5, 2)])
def test_out_is_filled_in_place_resized_or_left_with_its_gaps(make):
    x, whole = torch.arange(35.0).view(5, 7).cuda(), torch.full(make(), -1.0).cuda()
    out = whole[:, 0] if whole.dim() == 2 else whole
    result, launches = routed(lambda: torch.sum(x, 1, out=out))
    assert result is out
    assert launches[0] == ("kernel", "sum.IntList_out")
    assert out.tolist() == [21, 70, 119, 168, 217]
    assert whole.dim() == 1 or whole[:, 1].tolist() == [-1] * 5


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("name", REDUCTIONS)
def test_empty_and_bad_dims_behave_as_on_the_cpu(name):
    def outcome(x, dim):
        try:
            return REDUCTIONS[name](x, dim, False)
        except (IndexError, RuntimeError, TypeError) as error:
            return type(error), str(error)

    for shape, dim in [((0, 3), 0), ((0, 3), 1), ((2, 3), 2), ((2, 3), [0, -2]), ((2, 3), [])]:
        got, wanted = outcome(torch.ones(shape).cuda(), dim), outcome(torch.ones(shape), dim)
        if isinstance(wanted, tuple) and isinstance(wanted[1], str):
            assert got == wanted
        else:
            torch.testing.assert_close(got, wanted, check_device=False, equal_nan=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.double().sum(),
        lambda x: x.long().amax(),
        lambda x: x.sum(dtype=torch.half),
        lambda x: torch.linalg.vector_norm(x, 3),
    ],
)
def test_other_cases_take_the_fallback(call):
    x = torch.arange(6.0)
    result, launches = routed(lambda: call(x.cuda()))
    assert launches[-1][0] == "fallback"
    assert result.cpu() == call(x)
