"""Where Triton's plain interpreter differs from its compiler, dipu follows the compiler."""

import math

import pytest
import torch

from tests.triton.support import applied, assert_near, normal, tl, triton

libdevice = pytest.importorskip("triton.language.extra.libdevice")
tanh = libdevice.tanh  # As libraries import it.
THREE = tl.constexpr(3)


def spread(dtype=torch.float32):
    """Every magnitude, with ties, subnormal numbers and the special values."""
    torch.manual_seed(0)
    values = torch.randn(4096) * 2.0 ** torch.randint(-140, 127, (4096,))
    values[:2048] = torch.randint(-2048, 2048, (2048,)) / 64
    values[:5] = torch.tensor([math.inf, -math.inf, math.nan, -0.0, 3.4e38])
    return values.to(dtype)


def assert_same(result, expected):
    torch.testing.assert_close(result.double(), expected.double(), rtol=0, atol=0, equal_nan=True)


@triton.jit
def first(x, y):
    return x


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2]
)
def test_casts_round_to_even(dtype):
    x = spread()
    largest = torch.finfo(dtype).max if dtype.itemsize == 1 else math.inf
    expected = x.clamp(-largest, largest).to(dtype)
    assert_same(applied(first, x, dtype=dtype), expected)
    assert_same(applied(first, expected, dtype=torch.float32), expected)


@triton.jit
def truncated(x, y):
    return x.to(tl.bfloat16, fp_downcast_rounding="rtz")


def test_casts_toward_zero_and_to_integers():
    x = spread()
    assert_same(applied(truncated, x), (x.view(torch.int32) & -65536).view(torch.float32))
    expected = x.double().nan_to_num(0).clamp(-(2**31), 2**31 - 1).trunc()
    assert_same(applied(first, x, dtype=torch.int32), expected)
    integers = torch.arange(1000, 2024)
    assert_same(applied(first, integers, dtype=torch.bfloat16), integers.bfloat16())


@triton.jit
def formula(x, y):
    return tl.where(x > y, x * y + 1.5, -tl.abs(x - y))


def test_bfloat16_arithmetic_rounds_each_op():
    x = spread(torch.bfloat16)
    y = x.roll(7)
    assert_same(applied(formula, x, y), torch.where(x > y, x * y + 1.5, -(x - y).abs()))


@triton.jit
def integers(x, y):
    unsigned = x.to(tl.uint32)
    return x // y + x % y * THREE + THREE * (x >> 1) + (unsigned >> 28).to(tl.int32) + (x < y)


def test_integers_follow_c():
    x, y = torch.arange(-8, 8, dtype=torch.int32), torch.tensor([3, -3] * 8, dtype=torch.int32)
    quotient = x.div(y, rounding_mode="trunc")
    expected = quotient + x.fmod(y) * 3 + 3 * (x >> 1) + 15 * (x < 0) + (x < y)
    assert_same(applied(integers, x, y), expected)


@triton.jit
def by_name(x, y):
    approximate = tl.inline_asm_elementwise(
        "ex2.approx.ftz.f32 $0, $1;", "=r,r", [x], tl.float32, is_pure=True, pack=1
    )
    return tanh(x) + tl.extra.cuda.libdevice.pow(y, x) + tl.erf(x) + approximate


def test_libdevice_under_each_of_its_names():
    x = torch.linspace(-2, 2, 16)
    wide, y = x.double(), x.abs() + 1
    assert_near(applied(by_name, x, y), wide.tanh() + y**wide + wide.erf() + wide.exp2())


IN_MATH = ("asin", "atanh", "cosh", "erf", "erfc", "expm1", "lgamma", "log1p")
UNARY = {
    **{name: getattr(math, name) for name in IN_MATH},
    "cospi": lambda x: math.cos(math.pi * x),
    "exp10": lambda x: 10**x,
    "fast_expf": math.exp,
    "ilogb": lambda x: math.frexp(x)[1] - 1,
    "normcdf": lambda x: math.erfc(-x / math.sqrt(2)) / 2,
    "rcp_rn": lambda x: 1 / x,
    "round": lambda x: math.copysign(math.floor(abs(x) + 0.5), x),
    "sinpi": lambda x: math.sin(math.pi * x),
    "tgamma": math.gamma,
    "float2int_rd": math.floor,
}


@pytest.mark.parametrize("name", UNARY)
def test_libdevice_agrees_with_the_c_library(name):
    function = getattr(libdevice, name)

    @triton.jit
    def call(x, y):
        return function(x)

    x = torch.arange(-15, 17, 2) / 16
    x[0] = -0.5
    expected = torch.tensor([UNARY[name](each) for each in x.tolist()], dtype=torch.float64)
    assert_near(applied(call, x), expected)


@triton.jit
def recurrence(a, b, next_a, next_b):
    return a * next_a, b * next_a + next_b


@triton.jit
def larger_magnitude(a, b):
    if tl.abs(a) > tl.abs(b):
        return a
    return b


@triton.jit
def scans(x, y):
    _, states = tl.associative_scan((x, y), 0, recurrence)
    return states + tl.cumsum(y, 0, reverse=True) + tl.reduce(y, 0, larger_magnitude)


@triton.jit
def orders(x, y):
    return tl.sort(x) + tl.argmax(y, 0) + tl.flip(y, 0) + tl.map_elementwise(larger_magnitude, x, y)


def test_scans_and_reductions():
    x, y = normal(2, 16).cpu()
    states = [0.0]
    for a, b in zip(x.tolist(), y.tolist(), strict=True):
        states.append(states[-1] * a + b)
    sums = y.double().flip(0).cumsum(0).flip(0)
    assert_near(applied(scans, x, y), sums + torch.tensor(states[1:]) + y[y.abs().argmax()])
    expected = x.sort().values + y.argmax() + y.flip(0) + torch.where(x.abs() > y.abs(), x, y)
    assert_near(applied(orders, x, y), expected.double())


@triton.jit
def add_atomically(totals, largest, tickets, counter, indices, values):
    at = tl.program_id(0) * 8 + tl.arange(0, 8)
    index, value = tl.load(indices + at), tl.load(values + at)
    tl.atomic_add(totals + index, value, at != 0)
    tl.atomic_max(largest + index, value)
    tl.store(tickets + at, tl.atomic_add(counter + 0 * at, 1))


def test_atomics_count_every_lane():
    indices, values = torch.arange(16, device="cuda") % 3, torch.arange(-12.0, 4, device="cuda")
    totals, largest = torch.zeros(3, device="cuda").bfloat16(), values.new_full([3], -99)
    tickets, counter = torch.empty_like(indices), indices.new_zeros(1)
    add_atomically[(2,)](totals, largest, tickets, counter, indices, values)
    assert totals.tolist() == [-15, -25, -20] and largest.tolist() == [3, 1, 2]
    assert sorted(tickets.tolist()) == list(range(16))


@triton.autotune([triton.Config({"SIZE": size}) for size in (2, 4, 8)], key=[])
@triton.jit
def choosy(x, LEAST: tl.constexpr, SIZE: tl.constexpr):
    tl.store(x, tl.load(x) + SIZE)
    tl.static_assert(SIZE >= LEAST, "too small")


def test_autotune_runs_once_with_a_configuration_that_compiles():
    x = torch.zeros(1, device="cuda")
    choosy[(1,)](x, 4)
    assert x.item() == 4
    with pytest.raises(triton.CompilationError, match="too small"):
        choosy[(1,)](x, 16)


@triton.jit
def padded(source, target, stride):
    rows = tl.make_tensor_descriptor(source, [1, 8], [8, stride], [1, 16], padding_option="nan")
    tl.store(target + tl.arange(0, 16)[None, :], rows.load([0, 0]))


def test_bfloat16_is_padded_with_nan_and_a_stride_of_one_is_a_constant():
    x = torch.ones(2, 16, dtype=torch.bfloat16, device="cuda")
    padded[(1,)](x[0], x[1], 1)
    assert x[1].isnan().tolist() == [False] * 8 + [True] * 8


@triton.jit
def asserted(x):
    tl.device_assert(tl.load(x) > 0, "not positive")


def test_assertions_are_checked_only_in_debug_mode():
    x = torch.zeros(1, device="cuda")
    asserted[(1,)](x)
    with pytest.raises(RuntimeError, match="not positive"):
        asserted[(1,)](x, debug=True)


@triton.jit
def in_assembly(x, y):
    return tl.inline_asm_elementwise("mov.b32 $0, %laneid;", "=r,r", [x], tl.int32, True, 1)


@triton.jit
def mistyped(x, y):
    return x + tl.arange(0, 3)


def test_errors_say_where():
    with pytest.raises(NotImplementedError, match=r"test_language.py:\d+: .*laneid.*cannot be"):
        applied(in_assembly, torch.ones(2))
    with pytest.raises(triton.CompilationError, match=r"(?s)arange\(0, 3\).*power of 2"):
        applied(mistyped, torch.ones(2))
