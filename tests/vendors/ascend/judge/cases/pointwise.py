"""Ops that work element by element, fills, copies and random draws."""

import math
from functools import partial
from operator import methodcaller

import torch
from torch.nn import functional

from tests.vendors.ascend.judge.case import case, flags, integers, positive, typed, uniform

M, ROW = (3, 5), (5,)
SMALL = integers(4, *M)

case("copy", lambda x, y: x.copy_(y), M, ROW)
case("copy transposed", lambda x: x.t().contiguous(), M)
case("cast", lambda x: x.int(), uniform(-9, 9, *M))
case("cast to bfloat16", lambda x: x.bfloat16(), M)
case("fill", lambda x: x[:, 1:4].fill_(2.5)._base, M)
case("zero", lambda x: x[1:].zero_()._base, M)
case("zeros", lambda x: x.new_zeros(2, 3), M)
case("ones", lambda x: x.new_ones(2, 3), M)
case("arange", lambda x: torch.arange(3, 20, 4, device=x.device), M)
case("arange of floats", lambda x: torch.arange(2.5, -1, -0.75, device=x.device), M)

for name in "abs cos erf erfc exp expm1 floor frac neg relu sigmoid sin tanh".split():  # noqa: SIM905
    case(name, methodcaller(name), uniform(-3, 3, *M))
for name in ("log", "log10", "log1p", "log2", "reciprocal", "rsqrt", "sqrt"):
    case(name, methodcaller(name), positive(*M))
for name in ("exp", "relu", "sigmoid", "tanh", "neg"):
    case(f"{name} in place", methodcaller(f"{name}_"), M)
for name in ("relu", "sigmoid", "tanh", "silu"):
    case(f"{name} with gradient", getattr(functional, name), M, grad=True)
case("sqrt of integers", torch.sqrt, SMALL)
case("isneginf", torch.isneginf, torch.tensor([1, -math.inf, math.inf, math.nan]))
case("isnan", torch.isnan, torch.tensor([1, -math.inf, math.inf, math.nan]))
case("threshold_backward", lambda g, x: torch.ops.aten.threshold_backward(g, x, 0.25), M, M)
case("gelu", functional.gelu, uniform(-3, 3, 7, 9))
for form in ("none", "tanh"):
    gelu = partial(functional.gelu, approximate=form)
    case(f"gelu {form} with gradient", gelu, uniform(-3, 3, 7, 9), grad=True, set_up="compatible")

case("add", lambda x, y: x.add(y, alpha=0.75), M, ROW)
case("add in place", lambda x, y: x.add_(y, alpha=0.75), M, ROW)
case("add a number", lambda x: x.add(1.5, alpha=3), M)
case("add a number to integers", lambda x: x + 3, SMALL)
case("add a fraction to integers", lambda x: x + 0.5, SMALL)
case("add bfloat16 to float32", torch.add, typed(torch.bfloat16, *M), M)
case("sub", lambda x, y: x.sub(y, alpha=0.75), M, ROW)
case("sub a number", lambda x: x.sub(1.5, alpha=3), M)
case("sub from a number", lambda x: 1.5 - x, M)
case("mul", torch.mul, M, ROW)
case("mul with gradient", torch.mul, M, ROW, grad=True)
case("mul in place", lambda x, y: x.mul_(y), M, ROW)
case("mul by a number", lambda x: x * 1.7, M)
case("mul by a mask", torch.mul, M, flags(*M))
case("div", torch.div, M, positive(*ROW))
case("div by a number", lambda x: x / 1.7, M)
case("pow", torch.pow, positive(*M), ROW)
case("pow by a number", lambda x: x**1.7, positive(*M))
case("pow of a number", lambda x: 1.7**x, M)
case("maximum", torch.maximum, M, ROW)
case("minimum", torch.minimum, M, ROW)
case("clamp", lambda x: x.clamp(-0.3, 0.8), M)
case("clamp from below", lambda x: x.clamp(min=-0.3), M)
case("addcmul", lambda x, y, z: x.addcmul(y, z, value=0.3), M, M, ROW)
case("addcdiv", lambda x, y, z: x.addcdiv(y, z, value=0.3), M, M, positive(*ROW))
case("lerp", torch.lerp, M, M, uniform(0, 1, *ROW))
case("lerp by a number", lambda x, y: x.lerp(y, 0.3), M, ROW)
for dtype in (torch.float16, torch.bfloat16):
    kind = str(dtype).removeprefix("torch.")
    case(f"{kind} add", torch.add, M, ROW, dtype=dtype)
    case(f"{kind} add with alpha", lambda x, y: x.add(y, alpha=0.1), M, ROW, dtype=dtype)
    case(f"{kind} add 0.1", lambda x: x + 0.1, M, dtype=dtype)
    case(f"{kind} mul by 0.1", lambda x: x * 0.1, M, dtype=dtype)
    case(f"{kind} square", lambda x: x**2, M, dtype=dtype)

for name in ("eq", "ne", "lt", "le", "gt", "ge"):
    case(name, getattr(torch, name), integers(3, 6, 5), integers(3, 5))
    case(f"{name} a number", methodcaller(name, 1.0), torch.arange(-1.0, 4))
case("bitwise_not", torch.bitwise_not, SMALL)
case("logical_not", torch.logical_not, flags(*M))
for name in ("and", "or"):
    case(f"bitwise_{name}", getattr(torch, f"bitwise_{name}"), integers(99, *M), integers(99, 5))
    case(f"logical_{name}", getattr(torch, f"logical_{name}"), flags(*M), flags(*M))
case("where", torch.where, flags(*M), M, ROW)
case("masked_fill", lambda x, mask: x.masked_fill(mask, -2.5), M, flags(*ROW))
case("masked_fill in place", lambda x, mask: x.masked_fill_(mask, -2.5), M, flags(*M))


def moments(*draws):
    return [torch.stack([each.double().mean(), each.double().std()]) for each in draws]


def moments_and_ends(draws):
    return moments(draws), draws.min(), draws.max()


def shares_of_classes(draws):
    return torch.stack([column.bincount(minlength=3) / len(draws) for column in draws.t()])


def random_case(name, function, *inputs, summary=moments, **options):
    case(name, function, *(inputs or [(40_000,)]), summary=summary, tolerance=0.03, **options)


random_case("bernoulli", lambda x: x.bernoulli_(0.2))
random_case("uniform", lambda x: x.uniform_(-1, 4), summary=moments_and_ends)
random_case("normal", lambda x: x.normal_(3, 1.5))
random_case("random", lambda x: x.random_(3, 9), summary=moments_and_ends)
for count, replaces in [(1, False), (2, False), (1, True)]:
    random_case(
        f"multinomial of {count}{' with replacement' * replaces}",
        methodcaller("multinomial", count, replaces),
        torch.tensor([1.0, 2, 7]).repeat(20_000, 1),
        summary=shares_of_classes,
    )
random_case("dropout", lambda x: functional.dropout(x, 0.2), positive(200, 200), grad=True)
for dtype in (torch.float16, torch.bfloat16):
    dropout = partial(functional.dropout, p=0.2)
    random_case(f"dropout {str(dtype)[6:]}", dropout, positive(200, 200), grad=True, dtype=dtype)
