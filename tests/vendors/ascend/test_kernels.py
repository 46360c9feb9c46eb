"""Where CANN's ops differ from PyTorch's, and the kernels must bridge the gap."""

import itertools
import math
import operator
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_map_only

from tests.kernels.support import by_kernel, on_device, routed
from tests.support.set_ups import under
from tests.vendors.ascend.controls import counted_calls, fail_next, live
from tests.vendors.ascend.set_ups import ASCEND

pytestmark = under(ASCEND.but("ascend with HF32", DIPU_ON_FALLBACK="SILENT", STAND_IN_HF32=1))

DTYPES = [torch.bool, torch.uint8, torch.int32, torch.int64, torch.float16, torch.bfloat16]
DTYPES += [torch.float32]


def agree(function, *arguments, **tolerances):
    """With no fallback, or else with the same exception."""
    moved = tree_map_only(torch.Tensor, on_device, arguments)
    try:
        expected = function(*tree_map_only(torch.Tensor, torch.clone, arguments))
    except RuntimeError:
        with pytest.raises(RuntimeError):
            function(*moved)
        return
    got, launches = routed(lambda: function(*moved))
    assert {op for kind, op in launches if kind == "fallback"} <= {"_local_scalar_dense"}
    torch.testing.assert_close(got, expected, check_device=False, equal_nan=True, **tolerances)


@pytest.mark.parametrize("op", ["sub", "truediv", "lt", "imul", "and_"])
def test_operands_are_promoted_as_in_pytorch(op):
    values, function = torch.tensor([1.0, 2.5, 7.0]), getattr(operator, op)
    for one, other in itertools.product(DTYPES, repeat=2):
        agree(function, values.to(one), values.flip(0).to(other))
        agree(function, values.to(one), values[1].to(other))
    for dtype, number in itertools.product(DTYPES, [True, 3, 2.5]):
        agree(function, values.to(dtype), number)
        agree(function, values[2].to(dtype), number)


def test_numbers_keep_their_precision():
    large = torch.tensor([2**53 + 1, -5])
    agree(lambda x: (x + (2**40 + 1), x * 3, 7 - x, x.add(x, alpha=3), x == 2**53), large)
    agree(lambda x: (x.clone().fill_(2**53 + 1), x.clamp(max=2**53 - 1)), large)
    half = torch.tensor([2.0**-10, 1000.0]).half()
    agree(lambda x: (x[:1] * 2.0**17, x / 1e6, x * 1e-8), half, rtol=1e-3, atol=0)


@pytest.mark.parametrize(("dtype", "number"), [(torch.int8, 300), (torch.float16, 1e9)])
def test_a_fill_that_overflows_raises(dtype, number):
    with pytest.raises(RuntimeError, match="overflow"):
        torch.zeros(3, dtype=dtype, device="cuda").fill_(number)


def test_copies_and_fills_follow_strides():
    def write(x):
        x[:, 0] = x[:, 1]
        x[1::2] = x[0, 0].clone()
        x[2, 1:3] = 7
        x[3].fill_(x[2, 1].clone())
        x.t()[4].zero_()
        return x, x.t().contiguous().bfloat16(), x[:, ::2].double()

    agree(write, torch.randn(4, 5))
    with pytest.raises(RuntimeError, match="single memory location"):
        (line := torch.zeros(9, device="cuda"))[1:].copy_(line[:-1])


def test_indices_may_be_for_any_dimensions():
    whole, rows, columns = slice(None), torch.tensor([[2], [0]]), torch.tensor([1, -1, 0])
    for pattern in itertools.product([whole, 0, 1], repeat=3):
        if pattern.count(0) > 1 or pattern.count(1) > 1 or pattern.count(whole) == 3:
            continue

        def read_and_write(x, *indices, pattern=pattern):
            place = tuple(each if each is whole else indices[each] for each in pattern)
            chosen = x[place]
            x[place] = chosen * 2
            doubled = x.clone()
            x[place] = 1.5
            return chosen, doubled, x

        agree(read_and_write, torch.randn(3, 4, 5, 2), rows, columns.int())
    agree(lambda x: x.__setitem__(x[:, 0] > 0, 9.0) or x, torch.randn(6, 3))


def attention_and_gradients(query, key, value, mask=None, **options):
    inputs = [each.requires_grad_() for each in (query, key, value)]
    output = F.scaled_dot_product_attention(*inputs, mask, **options)
    return output, torch.autograd.grad(output, inputs, output.detach().cos())


@pytest.mark.parametrize("shape", [None, (5, 7), (2, 1, 1, 7), (1, 4, 5, 7), (4, 5, 1)])
def test_attention_takes_grouped_heads_and_any_bool_mask(shape):
    torch.manual_seed(0)
    inputs = torch.randn(2, 5, 4, 8).transpose(1, 2), *torch.randn(2, 2, 2, 7, 8)
    mask = shape and torch.rand(shape) > 0.4
    if shape:
        mask[..., 0, :] &= shape[-2] == 1
    options = {"enable_gqa": True, "is_causal": shape is None, "scale": 0.3}
    with counted_calls() as calls:
        agree(lambda *each: attention_and_gradients(*each, **options), *inputs, mask)
    assert calls["aclnnFlashAttentionScore"] == calls["aclnnFlashAttentionScoreGrad"] == 1


def test_long_causal_attention_uses_the_compressed_mask():
    inputs = torch.randn(3, 1, 1, 2100, 4)
    with counted_calls() as calls:
        agree(lambda x: F.scaled_dot_product_attention(*x, is_causal=True), inputs)
    assert calls["aclnnFlashAttentionScore"] == 1


def test_attention_drops_the_same_scores_in_its_backward():
    query, value = torch.zeros(1, 1, 32, 32).cuda(), torch.eye(32).cuda()[None, None]
    weights = F.scaled_dot_product_attention(query, query, value.requires_grad_(), dropout_p=0.25)
    assert weights.unique().tolist() == pytest.approx([0, 1 / 32 / 0.75])
    assert (weights == 0).float().mean().item() == pytest.approx(0.25, abs=0.05)
    weights.backward(value.detach())
    torch.testing.assert_close(value.grad, weights.mT)


def test_attention_that_cann_lacks_stays_on_the_device():
    inputs = torch.randn(3, 1, 2, 5, 8)
    with counted_calls() as calls:
        agree(attention_and_gradients, *inputs[:, 0])
        agree(attention_and_gradients, *inputs[..., :6])  # float32, and 4 does not divide it.
        with sdpa_kernel(SDPBackend.MATH):
            agree(attention_and_gradients, *inputs)
    assert not calls["aclnnFlashAttentionScore"]


@pytest.mark.parametrize("refused", ["aclnnBatchNorm", "aclnnBatchNormBackward"])
def test_either_half_of_batch_norm_may_be_composed(refused):
    def normalize(x):
        output = torch.native_batch_norm(x.requires_grad_(), *[None] * 4, True, 0.1, 1e-5)[0]
        return torch.autograd.grad(output, x, x.detach().sin())[0].cpu()

    images = torch.randn(len(refused), 3, 2, 2) * 3  # A shape that has not been planned.
    fail_next(f"{refused}GetWorkspaceSize", 161002)
    got, launches = routed(lambda: normalize(images.cuda()))
    assert [kind for kind, op in launches if "batch_norm" in op] == ["kernel"]
    assert "fallback" not in dict(launches)
    torch.testing.assert_close(got, normalize(images))


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (torch.optim.AdamW, {"weight_decay": 0.3}),
        (torch.optim.AdamW, {"amsgrad": True, "maximize": True}),
        (torch.optim.Adam, {}),
    ],
)
def test_fused_steps_are_counted_once(optimizer, options):
    def train(*parameters):
        stepper = optimizer(parameters, lr=0.1, fused=True, **options)
        for _ in range(3):
            for each in parameters:
                each.grad = each.sin()
            stepper.step()
        return parameters

    with counted_calls() as calls:
        agree(train, torch.randn(3, 4), torch.randn(()))
    assert calls["aclnnApplyAdamWV2"] == 6


@pytest.mark.parametrize("options", [{}, {"fused": True}, {"fused": True, "amsgrad": True}])
def test_a_scaled_step_is_skipped_after_an_overflow(options):
    def train(*parameters):
        stepper = torch.optim.AdamW([x.requires_grad_() for x in parameters], lr=0.1, **options)
        scaler = torch.amp.GradScaler(parameters[0].device.type, 2.0**126, growth_interval=2)
        history = []
        for factor in [0.1] * 4 + [math.inf, 0.1, math.nan, 0.1]:
            stepper.zero_grad()
            scaler.scale(parameters[0].sin().mean() + parameters[1].sum() * factor).backward()
            scaler.step(stepper)
            scaler.update()
            history.append([scaler.get_scale(), *(x.detach().clone() for x in parameters)])
        return history

    agree(train, torch.randn(2, 3, 4, 2).to(memory_format=torch.channels_last), torch.randn(5))


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (lambda x: x.uniform_(2, 8), 5, 3**0.5),
        (lambda x: x.normal_(3, 2), 3, 2),
        (lambda x: x.bernoulli_(0.2), 0.2, 0.4),
        (lambda x: x.random_(4, 6), 4.5, 0.5),
        (lambda x: x.random_(2), 0.5, 0.5),
        (lambda x: F.dropout(x, 0.2), 1, 0.5),
        (lambda x: x[:2].cumsum(0).square().expand(len(x), 2).multinomial(1, True)[:, 0], 0.8, 0.4),
    ],
)
def test_draws_have_their_distribution_and_follow_the_seed(draw, mean, deviation):
    def values():
        return by_kernel(lambda: draw(torch.ones(10_000, device="cuda"))).cpu().float()

    torch.manual_seed(3)
    first, second = values(), values()
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), rel=0.05)
    assert abs(torch.stack([first, second]).corrcoef()[0, 1]) < 0.05
    torch.manual_seed(3)
    assert torch.equal(values(), first)


@pytest.mark.parametrize(
    "draw", [lambda x: x.new_empty(6000).random_(-3, 3) + 3, lambda x: x.multinomial(6000, True)]
)
def test_draws_that_cann_would_bias_are_composed(draw):
    torch.manual_seed(0)
    with counted_calls() as calls:
        values, launches = routed(partial(draw, torch.ones(6, device="cuda")))
    assert "fallback" not in dict(launches) and not calls["aclnnMultinomial"]
    assert values.cpu().long().bincount().tolist() == pytest.approx([1000] * 6, abs=120)


@pytest.mark.parametrize(
    ("switch", "multiply"),
    [
        (torch.backends.cuda.matmul, lambda x: x[0] @ x[0]),
        (torch.backends.cudnn, lambda x: F.conv1d(x, x)),
    ],
)
def test_products_lose_bits_only_where_tf32_is_allowed(switch, multiply):
    x = torch.rand(2, 16, 16)
    for is_allowed in (True, False):
        switch.allow_tf32 = is_allowed
        error = (by_kernel(partial(multiply, x.cuda())).cpu() / multiply(x) - 1).abs().max()
        assert (error > 3e-6) == is_allowed


def test_an_op_that_gets_no_workspace_leaves_no_executor():
    strided = torch.empty(8, device="cuda")[::2]
    with torch.cuda.Stream(), counted_calls() as calls:  # This one has nothing cached.
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(0.0)
        try:
            with pytest.raises(torch.OutOfMemoryError):
                strided.zero_()
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
    assert calls["aclnnInplaceZeroGetWorkspaceSize"] == 1
    assert live()["executors"] == 0


def test_a_failed_launch_falls_back_only_if_it_cannot_have_changed_an_input():
    x = torch.zeros(2, device="cuda")
    fail_next("aclnnExp", 561000)
    assert x.exp().tolist() == [1, 1]
    for in_place in (x.exp_, lambda: torch.exp(x, out=x)):
        fail_next("aclnnExp", 561000)
        with pytest.raises(RuntimeError, match="aclnnExp returned 561000"):
            in_place()


@pytest.mark.parametrize("function", ["aclnnExpGetWorkspaceSize", "aclnnExp"])
def test_a_failure_has_canns_words_and_not_those_of_an_earlier_refusal(function):
    x = torch.zeros(len(function), device="cuda")  # A shape that has not been planned.
    x.short().relu()
    fail_next(function, 561002)
    with pytest.raises(
        RuntimeError, match=rf"{function} returned 561002 \(\w+: {function}: a planned"
    ):
        x.exp()
    assert x.exp().tolist() == [1] * len(x)
