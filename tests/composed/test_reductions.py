"""Reductions, scans and softmax, in several layouts and at real lengths."""

import itertools
import math

import pytest
import torch

from tests.composed.support import ASCEND, BASIC, judged
from tests.support.set_ups import slow, under

pytestmark = under(BASIC)


def drawn(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype).cuda()


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 1, 0, 2)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, slow(torch.bfloat16)], ids=str)
def test_every_set_of_dimensions(order, dtype):
    x = drawn(3, 1, 4, 10, dtype=dtype)[..., ::2].permute(order)
    with judged():
        for dims in itertools.chain(*(itertools.combinations(range(4), n) for n in range(5))):
            x.sum(dims), x.amax(dims, keepdim=True)


@pytest.mark.parametrize("shape", [(), (1,), (2, 3)], ids=str)
@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.float16], ids=str)
def test_dtypes_and_ranks(shape, dtype):
    x = drawn(*shape).abs().mul(2).floor().to(dtype)
    with judged():
        x.sum(), x.prod(), x.prod(0), x.max(), x.min(-1), x.any(), x.all(0), x.count_nonzero()
        x.cumsum(0), x.cumprod(-1), x.aminmax(), x.nansum(), x.sum(dtype=torch.float64)


def test_offsets_are_summed_into_int32():
    lengths = torch.tensor([3, 1, 4], dtype=torch.int32, device="cuda")
    with judged():
        torch.cumsum(lengths, 0, out=lengths.new_zeros(4)[1:])
        lengths.cumprod_(0)


def test_nothing_to_reduce():
    x = drawn(2, 0, 3)
    with judged():
        x.sum(1), x.prod(1), x.mean(1), x.any(1), x.all(), x.norm(dim=1), x.amax(2), x.softmax(1)
    for refused in (x.max, x.argmin, lambda: x.amax(1), lambda: x.max(1)):
        with pytest.raises((RuntimeError, IndexError)):
            refused()


@under(BASIC, slow(ASCEND))
def test_nan_and_ties():
    x = torch.tensor([[1, 3, 3, 0, 0], [2, math.nan, 5, math.nan, -math.inf]], device="cuda")
    with judged():
        x.max(1), x.min(1), x.argmax(), x.argmin(1), x.nansum(1), x.cummax(1), x.cummin(1)


@pytest.mark.parametrize(
    "dtype", [torch.float32, slow(torch.float16), slow(torch.bfloat16)], ids=str
)
def test_long_sums_lose_nothing(dtype):
    x = drawn(2**17 + 1).add(10).to(dtype)
    with judged():
        x.mean(), x.var(), x.norm(), x.cumsum(0), x.log_softmax(0)


def test_equal_values_have_no_spread():
    x = torch.full((3, 1001), 0.1, device="cuda") * torch.tensor([[1], [7], [1e5]], device="cuda")
    assert x.std(1).tolist() == [0, 0, 0]


def test_too_few_values_give_a_warning_and_nan():
    with pytest.warns(UserWarning, match="degrees of freedom"):
        assert drawn(1, 1, 1, 1, 1).var().isnan()


@pytest.mark.parametrize("order", [0, 1, 2, 3.5, -1, math.inf, -math.inf])
@under(BASIC, slow(ASCEND))
def test_vector_norms(order):
    x = drawn(3, 5).requires_grad_()
    with judged():
        torch.linalg.vector_norm(x, order, 1).sum().backward()


@under(BASIC, slow(ASCEND))
def test_scans_keep_early_small_values():
    x = torch.tensor([[-math.inf, -200, -199, 0, 300, 300, 1]], device="cuda").t()
    with judged():
        x.logcumsumexp(0), x[1:].cumprod(0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_and_its_gradient(name, dtype):
    x = drawn(4, 300, dtype=dtype) * 30
    x[0, :100] = -math.inf
    x.requires_grad_()
    with judged():
        for y in (getattr(x, name)(1), getattr(x.t(), name)(0, dtype=torch.float32).t()):
            y[:, 100:].backward(torch.ones_like(y[:, 100:]).cumsum(1))


@under(BASIC, slow(ASCEND))
@pytest.mark.parametrize(("kind", "shape"), [(0, (5, 5)), (1, (2, 5)), (2, (2, 3, 5, 5))])
def test_masked_softmax(kind, shape):
    x, mask = drawn(2, 3, 5, 5), drawn(*shape) > 1
    with judged():
        y = torch._masked_softmax(x, mask, 3, kind)
        torch.ops.aten._masked_softmax_backward(x, y, x > 1, 3)
