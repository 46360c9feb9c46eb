"""Every foreach kernel on 20 and 50 tensors of four dtypes, on each chip and install."""

import itertools
import math
from functools import partial

import pytest
import torch

from tests.kernels.support import ops_with_kernels
from tests.support.set_ups import exhaustive, slow, under
from tests.vendors.ascend.controls import counted_calls
from tests.vendors.ascend.set_ups import ASCEND

FUSED, WITHOUT_V2, PER_TENSOR = "fused", "fused without V2", "per tensor"


def install(chip, *without):
    settings = {"STAND_IN_CHIP": chip, "STAND_IN_DELAY_US": 0, "DIPU_ON_FALLBACK": "SILENT"}
    return ASCEND.but(" without ".join([chip, *without]), without=without, **settings)


# How the ops should run on each.
WAYS = {
    install("Ascend910B1"): FUSED,
    install("Ascend910_9391"): FUSED,
    install("Ascend910B"): PER_TENSOR,
    install("Ascend310B1"): PER_TENSOR,
    install("Ascend310P3"): PER_TENSOR,
    install("Ascend999"): PER_TENSOR,
    install("Ascend910B1", "aclnnForeach*V2"): WITHOUT_V2,
    install("Ascend910B1", "aclnnForeach*GetWorkspaceSize"): PER_TENSOR,
    install("Ascend910B1", "aclnnForeach*[!e]", "aclnnForeachZeroInplace"): PER_TENSOR,
}
# The quick tier has the first install of each way.
FIRSTS = {way: each for each, way in reversed(WAYS.items())}.values()
pytestmark = under(*(each if each in FIRSTS else slow(each) for each in WAYS))
DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.int32]
TOLERANCES = dict(zip(DTYPES, [1e-5, 4e-3, 3e-2, 0], strict=True))

# (op, its arguments after the first): (aclnn op, tensors in a launch in place, and otherwise). The
# arguments are a list of Tensors, a Scalar, a List of scalars, or a scalar on the Device.
UNARY = ["abs", "erf", "erfc", "exp", "log", "log2", "log10", "neg", "sqrt"]
CALLS = {(name, ""): (name.title(), 48, 24) for name in [*UNARY, "reciprocal"]}
CALLS |= {(name, ""): ("RoundOffNumberV2", 48, 24) for name in ("floor", "frac")}
BINARY = {name: name.title() for name in ("add", "sub", "mul", "div", "maximum", "minimum")}
for name, op in (BINARY | {"clamp_min": "Maximum", "clamp_max": "Minimum"}).items():
    CALLS[name, "T"] = (f"{op}List{'V2' * (name in ('add', 'sub'))}", 24, 16)
    CALLS[name, "S"] = (f"{op}ScalarV2", 48, 24)
    CALLS[name, "L"] = (f"{op}ScalarList", 24, 16)
CALLS |= {(name, "D"): (f"{name.title()}Scalar", 48, 24) for name in ("add", "mul", "div")}
for name, rest in itertools.product(["addcmul", "addcdiv"], ["TTS", "TTL"]):
    CALLS[name, rest] = (f"{name.title()}ScalarV2", 16, 12)
CALLS |= {("lerp", "TT"): ("LerpList", 16, 12), ("lerp", "TS"): ("LerpScalar", 24, 16)}
CALLS |= {("lerp", "TL"): ("LerpScalar", 24, 16)}
CALLS |= {("norm", ""): ("Norm", None, 24), ("zero", ""): ("ZeroInplace", 48, None)}
FUSED_FOR_INT32 = {*BINARY, "clamp_min", "clamp_max", "addcmul", "zero"} - {"div"}


def arguments(rest, count, dtype, device):
    """The lists are parts of one tensor each, since a copy to the device costs more than an op."""
    generator = torch.Generator().manual_seed(count)
    sizes = [1 + place % 7 for place in range(count)]
    number = 3 if dtype == torch.int32 else 1.75

    def tensors():
        whole = (torch.rand(sum(sizes), generator=generator) * 3 + 1).to(dtype)
        return list(whole.to(device).split(sizes))

    makers = {
        "T": tensors,
        "S": lambda: number,
        "L": lambda: [number + place // 48 for place in range(count)],
        "D": lambda: torch.tensor(number, dtype=dtype, device=device),
    }
    return [makers[kind]() for kind in "T" + rest]


def results_of(function, given):
    return torch.cat([each.flatten() for each in function(*given) or given[0]]).cpu()


def assert_close(got, expected):
    """PyTorch's own takes longer to import than these tests take to run."""
    for ours, theirs in zip(got, expected, strict=True):
        assert (ours.dtype, ours.shape, ours.stride()) == (
            theirs.dtype,
            theirs.shape,
            theirs.stride(),
        )
        tolerance = TOLERANCES[ours.dtype]
        assert torch.allclose(ours.cpu(), theirs, rtol=tolerance, atol=tolerance)


def check(way, name, rest, count, dtype, is_in_place):
    op, *limits = CALLS[name, rest]
    limit = limits[not is_in_place]
    if limit is None:
        return
    function = getattr(torch, f"_foreach_{name}{'_' * is_in_place}")
    if (name, rest) == ("add", "D"):
        function = partial(function, alpha=1)  # Without it, the tensor is read as a Scalar.
    try:
        expected = results_of(function, arguments(rest, count, dtype, "cpu"))
    except RuntimeError:
        assert dtype == torch.int32
        with pytest.raises(RuntimeError):
            function(*arguments(rest, count, dtype, "cuda"))
        return
    given = arguments(rest, count, dtype, "cuda")
    with counted_calls() as calls:
        got = results_of(function, given)
    assert_close([got], [expected])

    wanted = {}
    if way != PER_TENSOR and (dtype != torch.int32 or name in FUSED_FOR_INT32):
        symbol = "aclnnForeach" + (op if way == FUSED else op.removesuffix("V2"))
        wanted = {symbol: math.ceil(count / limit)}
    launched = {each: n for each, n in calls.items() if each.startswith("aclnnForeach")}
    assert {each: n for each, n in launched.items() if "WorkspaceSize" not in each} == wanted


def test_every_kernel_is_here():
    names = [each for each in ops_with_kernels() if each.startswith("aten::_foreach_")]
    assert len(names) == len(CALLS)


@pytest.mark.parametrize("has_every_case", [False, exhaustive(True)], ids=["by turns", "all"])
def test_each_call(set_up, has_every_case):
    """Each call gets one case by turns, or all of them."""
    cases = list(itertools.product([20, 50], DTYPES, [False, True]))
    for turn, call in enumerate(CALLS):
        for case in cases if has_every_case else [cases[turn * 3 % len(cases)]]:
            try:
                check(WAYS[set_up], *call, *case)
            except Exception as error:
                raise AssertionError(f"in {call} with {case}") from error


@under(*(each if each in FIRSTS else slow(each) for each in WAYS if WAYS[each] != PER_TENSOR))
class TestUnusualLists:
    def test_empty_and_channels_last_tensors_are_fused(self):
        image = torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last)
        given = [torch.empty(0), image, torch.tensor(2.0), torch.empty(3, 0)]
        with counted_calls() as calls:
            got = torch._foreach_mul([each.cuda() for each in given], [1.0, 2.0, 3.0, 4.0])
        assert calls["aclnnForeachMulScalarList"] == 1
        expected = torch._foreach_mul(given, [1.0, 2.0, 3.0, 4.0])
        assert_close(got, expected)

    def test_each_place_gets_its_own_number(self):
        given, numbers = arguments("TT", 5, torch.float32, "cpu"), [1.0, 1.0, 2.0, 0.5, 0.5]
        with counted_calls() as calls:
            got = torch._foreach_addcdiv(*arguments("TT", 5, torch.float32, "cuda"), numbers)
        assert calls["aclnnForeachAddcdivScalarV2"] + calls["aclnnForeachAddcdivScalar"] == 3
        assert_close(got, torch._foreach_addcdiv(*given, numbers))

    def test_a_number_beyond_float16_is_not_rounded_to_it(self):
        small = [torch.full((2,), 2.0**-10, dtype=torch.float16, device="cuda")]
        assert torch._foreach_mul(small, 2.0**17)[0].tolist() == [128, 128]

    def test_other_norms_go_tensor_by_tensor(self):
        with counted_calls() as calls:
            got = torch._foreach_norm([torch.tensor([3.0, -4.0], device="cuda")], math.inf)
        assert (got[0].item(), calls["aclnnLinalgVectorNorm"]) == (4, 1)
