"""What vision, speech, diffusion and recommender models use beyond the common layers."""

import math
from functools import partial
from operator import methodcaller

import torch
from torch.nn import functional

from tests.vendors.ascend.judge.case import case, integers, positive, uniform

layer = partial(case, grad=True)
M, ROW, WIDE = (3, 5), (5,), uniform(-5, 5, 7, 9)
LINE, IMAGES, VOLUMES = (2, 3, 7), (2, 3, 5, 7), (2, 3, 4, 5, 7)
SPECIAL = torch.tensor([1, -math.inf, math.inf, math.nan])
SIGNED, DIVISORS = integers(20, *M, low=-20), torch.tensor([3, -4, 5, -2, 7])

for name in ("atan", "ceil", "cosh", "round", "sign", "sinh", "trunc"):
    case(name, methodcaller(name), WIDE)
for name in ("acos", "asin", "erfinv"):
    case(name, methodcaller(name), uniform(-0.9, 0.9, *M))
for name in ("isfinite", "isposinf"):
    case(name, methodcaller(name), SPECIAL)
case("nan_to_num", methodcaller("nan_to_num", 2.0, 3.0, -4.0), SPECIAL)
case("atan2", torch.atan2, M, ROW)
case("dot", torch.dot, ROW, ROW)
case("polar", lambda r, angle: torch.view_as_real(torch.polar(r, angle)), positive(*M), M)
case("cumprod", methodcaller("cumprod", 1), LINE)
case("bitwise_xor", torch.bitwise_xor, SIGNED, DIVISORS)
for name in ("and", "or", "xor"):
    case(f"bitwise_{name} a number", methodcaller(f"bitwise_{name}", 6), SIGNED)
for name in ("floor_divide", "fmod", "remainder"):
    case(name, getattr(torch, name), WIDE, torch.linspace(-2.3, 3.1, 9))
    case(f"{name} of integers", getattr(torch, name), SIGNED, DIVISORS)
    case(f"{name} by a number", methodcaller(name, -1.3), WIDE)
case("sub from a number with alpha", lambda x: torch.rsub(x, 1.5, alpha=3), M)
layer("abs with gradient", torch.abs, M)

for name in ("hardsigmoid", "hardswish", "mish", "logsigmoid"):
    layer(name, getattr(functional, name), WIDE)
layer("prelu", functional.prelu, IMAGES, (3,))
layer("leaky_relu", partial(functional.leaky_relu, negative_slope=0.3), WIDE)
layer("leaky_relu in place", lambda x: functional.leaky_relu_(x * 2, 0.3), WIDE)
layer("hardtanh", partial(functional.hardtanh, min_val=-0.5, max_val=2), WIDE)
case("hardtanh_backward", lambda g, x: torch.ops.aten.hardtanh_backward(g, x, -0.5, 2), WIDE, WIDE)
layer("softplus", partial(functional.softplus, beta=0.5, threshold=1.5), WIDE)
layer("elu", lambda x: torch.ops.aten.elu(x, 0.7, 1.3, 0.4), WIDE)
layer("elu in place", lambda x: functional.elu_(x * 2, 0.7), WIDE)
layer("glu", partial(functional.glu, dim=1), (3, 4, 6))

case("flip", methodcaller("flip", 0, 2), LINE)
case("roll", methodcaller("roll", (1, -2), (1, 2)), LINE)
case("pad with a number", partial(functional.pad, pad=(1, 2, 0, 3), value=2.5), LINE)
for rank, shape in enumerate((LINE, IMAGES, VOLUMES), start=1):
    for mode in ("reflect", "replicate"):
        pad = partial(functional.pad, pad=(1, 2, 3, 0, 2, 1)[: 2 * rank], mode=mode)
        layer(f"pad {mode} {rank}d", pad, shape)
PATCHES = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (0, 1), "stride": (1, 2)}
layer("unfold", partial(functional.unfold, **PATCHES), IMAGES)

PLACES = torch.tensor([4, 0, 3])
case("index_add", lambda x, i, y: x.index_add(1, i, y, alpha=0.3), M, integers(5, 8), (3, 8))
case("index_copy", lambda x, i, y: x.index_copy_(1, i, y), (2, 5), PLACES, (2, 3))
case("index_copy rows", lambda x, i, y: x.index_copy_(0, i, y), (5, 2), PLACES, (3, 2))
case("index_fill", lambda x, i: x.index_fill_(1, i, 2.5), M, PLACES)
layer("index_select with gradient", lambda x, i: x.index_select(1, i), M, PLACES)
STEPS, TIES = torch.tensor([0.0, 1, 1, 3, 4]), torch.tensor([[1.0, 3.5], [-1, 4]])
case("searchsorted right", partial(torch.searchsorted, right=True), STEPS, TIES)
case("searchsorted to int32", partial(torch.searchsorted, out_int32=True), STEPS, TIES)

# With factors that the sizes do not imply, so that each shows.
for mode, shape in [
    ("nearest", LINE),
    ("nearest", IMAGES),
    ("nearest", VOLUMES),
    ("linear", LINE),
    ("bilinear", IMAGES),
    ("bicubic", IMAGES),
    ("trilinear", VOLUMES),
]:
    rank, resize = len(shape) - 2, partial(functional.interpolate, mode=mode)
    factors = (1.3, 2.3, 1.7)[-rank:]
    layer(f"interpolate {mode} {rank}d", partial(resize, scale_factor=factors), shape)
    layer(f"interpolate {mode} {rank}d to a size", partial(resize, size=(3, 8, 11)[-rank:]), shape)
    if mode != "nearest":
        aligned = partial(resize, scale_factor=factors, align_corners=True)
        layer(f"interpolate {mode} aligned", aligned, shape)
for mode, padding, aligns in [
    ("bilinear", "zeros", False),
    ("bilinear", "reflection", True),
    ("nearest", "border", False),
]:
    sample = partial(functional.grid_sample, mode=mode, padding_mode=padding, align_corners=aligns)
    layer(f"grid_sample {mode} {padding}", sample, IMAGES, uniform(-1.3, 1.3, 2, 4, 6, 2))

layer(
    "group_norm", lambda x, w, b: functional.group_norm(x, 3, w, b, 0.3), (2, 6, 5, 7), *[(6,)] * 2
)


def synchronized(x, weight, bias, gradient, count):
    """What SyncBatchNorm does on one rank."""
    mean, inverse = torch.batch_norm_stats(x, 0.3)
    output = torch.batch_norm_elemt(x, weight, bias, mean, inverse, 0.3)
    given = gradient, x, mean, inverse, weight
    *sums, by_weight, by_bias = torch.batch_norm_backward_reduce(*given, True, True, True)
    return output, torch.batch_norm_backward_elemt(*given, *sums, count), by_weight, by_bias


def unsynchronized(x, weight, bias, gradient, _count):
    def normalize(x, weight, bias):
        return functional.batch_norm(x, None, None, weight, bias, training=True, eps=0.3)

    output, gradients = torch.autograd.functional.vjp(normalize, (x, weight, bias), gradient)
    return output, gradients


case(
    "SyncBatchNorm",
    unsynchronized,
    *(IMAGES, (3,), (3,), IMAGES, torch.tensor([70], dtype=torch.int32)),
    npu=synchronized,
    dipu=synchronized,
)


def weight_gradient(x, weight, gradient):
    statistics = torch.batch_norm_stats(x, 0.3)
    return torch.batch_norm_backward_reduce(gradient, x, *statistics, weight, False, True, False)[2]


case(
    "SyncBatchNorm's weight gradient alone",
    lambda x, weight, gradient: unsynchronized(x, weight, weight, gradient, None)[1][1],
    *(IMAGES, (3,), IMAGES),
    npu=weight_gradient,
    dipu=weight_gradient,
)


def with_logits(x, target, weight, positive_weight, reduction):
    loss = functional.binary_cross_entropy_with_logits
    return loss(x, target, weight, reduction=reduction, pos_weight=positive_weight)


for reduction in ("none", "mean", "sum"):
    loss = partial(case, grad=(0,))
    loss(f"mse_loss {reduction}", partial(functional.mse_loss, reduction=reduction), M, M)
    smooth = partial(functional.smooth_l1_loss, reduction=reduction, beta=0.7)
    loss(f"smooth_l1_loss {reduction}", smooth, M, M)
    of_pixels = partial(functional.nll_loss, ignore_index=1, reduction=reduction)
    loss(f"nll_loss2d {reduction}", of_pixels, IMAGES, integers(3, 2, 5, 7), positive(3))
    case(
        f"binary_cross_entropy_with_logits {reduction}",
        partial(with_logits, reduction=reduction),
        *(M, uniform(0, 1, *M), positive(*M), positive(*ROW)),
    )


def ctc_loss(scores, targets, steps=(9, 7), zero_infinity=False):
    scores = scores.log_softmax(2)
    return functional.ctc_loss(scores, targets, steps, (3, 2), 4, "none", zero_infinity)


layer("ctc_loss", ctc_loss, (9, 2, 5), integers(4, 2, 3))
# Two equal labels need a third step, for the blank between them.
too_short = partial(ctc_loss, steps=(9, 2), zero_infinity=True)
layer("ctc_loss zeroing infinity", too_short, (9, 2, 5), torch.tensor([[0, 2, 1], [3, 3, 0]]))
