"""CANN rounds numbers and intermediates to 16 bits. The judge is float64, rounded once."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.kernels.support import by_kernel, routed, ulps
from tests.support.set_ups import under
from tests.vendors.ascend.controls import counted_calls
from tests.vendors.ascend.set_ups import ASCEND

pytestmark = under(
    ASCEND.but(
        "ascend with HF32 and no delays",
        DIPU_ON_FALLBACK="SILENT",
        STAND_IN_HF32=1,
        STAND_IN_DELAY_US=0,
    )
)

in_16_bits = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
NUMBERS = [1e-8, 1e-5, 0.001, 0.999, 1.001, 3.0, 1025.3, 60001.0, 1e5]


def judge(function, *tensors, may_fall_back=False, limit=0.51):
    """`limit` is in steps of the dtype. One rounding makes half a step."""
    moved = tree_map_only(torch.Tensor, torch.Tensor.cuda, tensors)
    got, launches = routed(lambda: function(*moved))
    assert may_fall_back or "fallback" not in dict(launches), launches
    exact = function(*(x.double() if x.is_floating_point() else x for x in tensors))
    for ours, theirs in zip(tree_leaves(got), tree_leaves(exact), strict=True):
        assert ours.dtype == tensors[0].dtype
        assert ulps(ours.cpu(), theirs).max() <= limit, (ours, theirs)


def spread(dtype, *sizes):
    generator = torch.Generator().manual_seed(sum(sizes))
    return torch.randn(sizes, generator=generator).to(dtype)


# A first argument that nearly cancels the rest shows an error of the rest in full.
WITH_A_NUMBER = {
    "add": lambda x, y, n: x + n,
    "sub": lambda x, y, n: -x - n,
    "rsub": lambda x, y, n: n - -x,
    "add_": lambda x, y, n: x.clone().add_(n),
    "add, strided": lambda x, y, n: x[::2] + n,
    "add, a host tensor": lambda x, y, n: x + torch.tensor(n),
    "alpha": lambda x, y, n: x.add(y, alpha=n),
    "sub's alpha": lambda x, y, n: x.sub(-y, alpha=n),
    "a number's alpha": lambda x, y, n: x.add(1, alpha=n),
    "mul": lambda x, y, n: y * n,
    "mul, a host tensor first": lambda x, y, n: torch.tensor(n) * y,
    "div": lambda x, y, n: y / n,
    "a host tensor over": lambda x, y, n: torch.tensor(n) / y,
    "lerp": lambda x, y, n: torch.zeros_like(y).lerp(y, n),
    "addcmul": lambda x, y, n: x.addcmul(y, y, value=n),
    "addcdiv": lambda x, y, n: x.addcdiv(y, y * 0 + 1, value=n),
    "exponent": lambda x, y, n: (y * 64) ** min(n, 1.001),
    "base": lambda x, y, n: min(n, 1.001) ** (y * 64),
    "clamp": lambda x, y, n: (y.clamp(-n, n), y.clamp_min(n), x.clamp_max(-n)),
    "dropout's scale": lambda x, y, n: torch.ops.aten.native_dropout_backward(y, y > 0, n),
    "threshold": lambda x, y, n: torch.ops.aten.threshold_backward(y, -x, n),
    "foreach add": lambda x, y, n: torch._foreach_add([x, y], n),
    "foreach sub, a list": lambda x, y, n: torch._foreach_sub([-x, y], [n, 0.5]),
    "foreach alpha": lambda x, y, n: torch._foreach_add([x], [y], alpha=n),
    "foreach mul": lambda x, y, n: torch._foreach_mul([y], n),
    "foreach div, a list": lambda x, y, n: torch._foreach_div([y], [n]),
    "foreach addcmul": lambda x, y, n: torch._foreach_addcmul([x], [y], [y], n),
    "foreach addcdiv": lambda x, y, n: torch._foreach_addcdiv([x], [y], [y * 0 + 1], [n]),
    "foreach lerp": lambda x, y, n: torch._foreach_lerp([y * 0], [y], n),
    "foreach clamp": lambda x, y, n: torch._foreach_clamp_max([y], n),
}


@in_16_bits
@pytest.mark.parametrize("name", WITH_A_NUMBER)
def test_a_number_keeps_the_precision_of_float32(name, dtype):
    near_one = (1 + torch.arange(16) / 128).to(dtype)
    for given in NUMBERS:
        number = torch.tensor(given).item()  # What CUDA keeps of it.
        opposite = (-min(number, 60000) * (1 - torch.arange(16) / 64)).to(dtype)
        judge(lambda x, y, n=number: WITH_A_NUMBER[name](x, y, n), opposite, near_one)


@in_16_bits
def test_a_number_that_cann_keeps_whole_costs_no_conversion(dtype):
    x = spread(dtype, 8).cuda()
    with counted_calls() as calls:
        by_kernel(lambda: (x + 1, 0.5 - x, x * 0.25, x**2, x.lerp(x, 0.5), x.clamp(1e-6, 1e5)))
        by_kernel(lambda: (x < 0.1, x.add(x, alpha=-1)))
        if dtype == torch.bfloat16:
            by_kernel(lambda: (x * 0.1, x / 0.1, torch._foreach_add([x], [x], alpha=0.1)))
    assert not calls["aclnnInplaceCopy"]


@in_16_bits
def test_a_host_tensor_of_16_bits_is_a_number_too(dtype):
    x = torch.ones(2, device="cuda")
    for number in torch.tensor([0, -0.1, 2.0**-24, 65504, -torch.inf]).to(dtype):
        assert by_kernel(lambda n=number: x * n).tolist() == [number.item()] * 2


@in_16_bits
def test_a_comparison_rounds_its_number_to_the_dtype_as_on_cuda(dtype):
    x = torch.tensor([0.1, 1e5, 0]).to(dtype).cuda()
    masks = by_kernel(lambda: (x == 0.1, x >= 1e5, x < torch.tensor(0.1)))
    assert [each.tolist() for each in masks] == [[1, 0, 0], [0, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("function", [torch._foreach_expm1, torch._foreach_log1p])
def test_foreach_ops_keep_small_inputs(function, dtype):
    judge(lambda x: function([x, -x]), torch.tensor([1e-8, 1e-6, 1e-4, 1e-2]).to(dtype), limit=1)


@in_16_bits
@pytest.mark.parametrize(("beta", "alpha"), [(1, 1), (0, 1), (0.999, 1), (0, 1e-3), (1, 0.999)])
def test_a_product_is_not_rounded_before_it_is_scaled_and_added(beta, alpha, dtype):
    left, right = (spread(dtype, *sizes).mul(8).round() for sizes in [(5, 32), (32, 6)])
    cancelling = (left.double() @ right.double() * -0.9).to(dtype)
    for added in (cancelling, cancelling[0]):
        judge(lambda *each: torch.addmm(*each, beta=beta, alpha=alpha), added, left, right)
        batches = left[None], right[None]
        judge(lambda *each: torch.baddbmm(*each, beta=beta, alpha=alpha), added, *batches)


def test_a_scaled_product_does_not_overflow_and_a_tiny_factor_counts():
    large = torch.full((2, 2), 1000.0)
    judge(lambda x: x.addmm(x, x, beta=0, alpha=0.001), large.half())
    for factors in ({"alpha": 1e-8, "beta": 0}, {"alpha": 0, "beta": 1e-8}):
        judge(lambda x, given=factors: x.addmm(x, x, **given), large, may_fall_back=True, limit=2)


@in_16_bits
def test_a_linear_layer_is_one_launch(dtype):
    x, weight, bias = (spread(dtype, *sizes).cuda() for sizes in [(3, 4), (5, 4), (5,)])
    with counted_calls() as calls:
        F.linear(x, weight, bias)
    assert calls["aclnnAddmm"] == 1 and not calls["aclnnInplaceCopy"]


@in_16_bits
def test_long_sums_neither_stall_nor_overflow(dtype):
    terms, places = torch.full((70_000,), 0.75).to(dtype), torch.zeros(70_000, dtype=torch.long)
    judge(lambda x: (x.sum(), x.mean(), x.norm(), x.cumsum(0), x.var()), terms)
    judge(lambda x, i: x[:2].scatter_add(0, i[:5000], x), terms, places)
    judge(lambda x, i: x[:2].index_put((i,), x, accumulate=True), terms, places)
    judge(lambda x, i: F.nll_loss(x[:, None] * 8, i), terms, places)
    gradient = torch.ops.aten.embedding_dense_backward
    judge(lambda x, i: gradient(x[:, None], i, 2, -1, False), terms, places)


@pytest.mark.parametrize(("rows", "weight"), [(70_000, None), (100, 1000.0), (100, 0.5)])
def test_a_mean_loss_has_a_gradient_even_if_its_total_weight_overflows(rows, weight):
    def gradient(scores, targets):
        weights = weight and torch.full_like(scores[0], weight)
        loss = F.nll_loss(scores.requires_grad_(), targets, weights)
        return torch.autograd.grad(loss * 1024, scores)

    judge(gradient, torch.zeros(rows, 2).half(), torch.arange(rows) % 2)


def test_sampling_never_picks_a_weight_of_zero():
    torch.manual_seed(0)
    weights = torch.tensor([0, 0, 2.0**-24, 0]).half().expand(500, 4).cuda()
    assert by_kernel(lambda: weights.multinomial(1)).unique().tolist() == [2]


def test_attentions_dropout_keeps_its_rate():
    """The mask depends on the seed and the rate alone, so the dtypes must drop the same scores."""

    def dropped(dtype):
        torch.manual_seed(0)
        eye = torch.eye(128, dtype=dtype).cuda()[None, None]
        return F.scaled_dot_product_attention(eye * 0, eye, eye, dropout_p=0.9).cpu() == 0

    assert torch.equal(dropped(torch.bfloat16), dropped(torch.float32))


def test_a_fused_step_does_not_round_the_unscaled_gradient():
    def step(x):
        parameter, gradient, mean, square = x * 0, x.clone(), x * 0, x * 0
        state = [parameter], [gradient], [mean], [square], [], [x[0].float() * 0 + 1]
        rates = {"lr": 0.5, "beta1": 0.5, "beta2": 0.5, "weight_decay": 0, "eps": 1e-20}
        scale = x[0].float() * 0 + 2.0**16
        torch._fused_adamw_(*state, **rates, amsgrad=False, maximize=False, grad_scale=scale)
        return parameter

    judge(step, torch.full((4,), 2.0**-12).half(), may_fall_back=True)
