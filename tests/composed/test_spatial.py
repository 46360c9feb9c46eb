"""The recipes of products, convolution, pooling, resampling, RNN cells, distances and CTC."""

import contextlib
import math
import random

import pytest
import torch
from torch.nn import functional as F

import torch_dipu
from tests.composed.spatial_cases import CASES
from tests.composed.support import ASCEND, BASIC, judged
from tests.support.set_ups import exhaustive, slow, under
from torch_dipu._compose.recipes import windows
from torch_dipu._conform.trees import tensors_of

pytestmark = under(BASIC)


def run_case(name, dtype, seeds):
    def new(*sizes):
        x = torch.randn(sizes).to("cuda", dtype)
        if len(sizes) > 2 and random.random() < 0.3:
            x = x.movedim(1, -1).contiguous().movedim(-1, 1)
        return x.requires_grad_()

    accepted = 0
    with judged():
        for seed in seeds:
            random.seed(seed)
            torch.manual_seed(seed)
            results = []
            with contextlib.suppress(RuntimeError):  # The judge has seen the CPU refuse it too.
                results = [each for each in tensors_of([CASES[name](new)]) if each.requires_grad]
                accepted += 1
            if results:
                torch.autograd.backward(results, [new(*each.shape) for each in results])
    assert accepted > 0


@pytest.mark.parametrize("name", CASES)
def test_a_call_of_each_kind(name):
    run_case(name, torch.float32, [0])


@under(slow(BASIC), exhaustive(ASCEND))
@pytest.mark.parametrize("dtype", [torch.bfloat16, exhaustive(torch.float16)], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_16_bits_are_rounded_once(name, dtype):
    run_case(name, dtype, range(1, 4))


@under(exhaustive(BASIC), exhaustive(ASCEND))
@pytest.mark.parametrize("name", CASES)
def test_many_settings(name):
    run_case(name, torch.float32, range(10, 30))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["convolution", "max_pooling", "average_pooling", "grid_sampling", "distances"]
)
def test_pieces_join_up(name, monkeypatch):
    whole = windows.pieces
    for module in ("windows", "convolution", "grid_sampling", "distances"):
        monkeypatch.setattr(
            f"torch_dipu._compose.recipes.{module}.pieces",
            lambda sizes, cost, own: whole(sizes, windows.LEAST_PIECE // 7, 0),
        )
    run_case(name, torch.float32, range(4, 7))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "sizes"),
    [
        (lambda x, w: F.conv2d(x, w, padding=3, groups=8), [(1, 8, 192, 192), (8, 1, 7, 7)]),
        (lambda x: F.max_pool2d(x, 7, 1, 3), [(1, 8, 192, 192)]),
        (lambda x: F.avg_pool1d(x, 48, 1), [(1, 1, 300_000)]),
        (lambda x, y: torch.cdist(x, y, 1), [(512, 48), (512, 48)]),
    ],
    ids=["convolution", "max_pooling", "average_pooling", "distances"],
)
def test_overlapping_windows_are_never_all_in_memory(function, sizes):
    """They would take 48 MiB or more."""
    torch.manual_seed(0)
    on_cpu = [torch.randn(each).double().requires_grad_() for each in sizes]
    inputs = [each.detach().to("cuda", torch.float32).requires_grad_() for each in on_cpu]
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    with torch_dipu.record_fallbacks() as report:
        result = function(*inputs)
        result.backward(result.detach())
    assert not report
    assert torch.cuda.max_memory_allocated() - before < 32 << 20
    expected = function(*on_cpu)
    expected.backward(expected.detach())
    pairs = [(result, expected), *((x.grad, y.grad) for x, y in zip(inputs, on_cpu, strict=True))]
    for got, wanted in pairs:
        assert (got.cpu() - wanted).norm() < 1e-5 * wanted.norm()


def ones(*sizes, **options):
    return torch.ones(sizes, device="cuda", **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ones(2, 2) @ ones(2, 2).double(),
        lambda: torch.addmm(ones(3), ones(2, 2), ones(2, 2), beta=0),
        lambda: torch.addbmm(ones(1), ones(2, 2, 3), ones(3, 2, 2)),
        lambda: torch.addr(ones(2, 2), ones(2), ones(2), alpha=True),
        lambda: ones(3).dot(ones(1)),
        lambda: torch.mm(ones(2, 2), ones(2, 2), out_dtype=torch.half),
        lambda: F.conv2d(ones(1, 2, 4, 4), ones(2, 2, 3, 3), ones(1)),
        lambda: F.conv2d(ones(1, 2, 2, 2), ones(2, 2, 3, 3)),
        lambda: F.conv_transpose1d(ones(1, 2, 4), ones(2, 2, 3), output_padding=1),
        lambda: F.fold(ones(1, 4, 5), (3, 3), 2),
        lambda: F.max_pool3d(ones(1, 1, 4, 4, 4), 2, padding=2),
        lambda: F.grid_sample(ones(2, 1, 3, 3), ones(1, 2, 2, 2), align_corners=True),
        lambda: F.ctc_loss(ones(3, 1, 2), ones(1, 2, dtype=torch.long), [4], [2]),
    ],
)
def test_wrong_arguments_give_no_result(call):
    with pytest.raises(RuntimeError):
        call()


def test_product_in_another_dtype_is_not_rounded_to_its_factors():
    x, y = ones(1, 257, dtype=torch.bfloat16), ones(257, 1, dtype=torch.bfloat16)
    with torch_dipu.record_fallbacks() as report:
        product = torch.mm(x, y, out_dtype=torch.float32)
        total = torch.baddbmm(product, x[None], y[None], out_dtype=torch.float32, alpha=4)
    assert not report
    assert (product.item(), total.item()) == (257, 5 * 257)


def test_what_lies_outside_a_window_does_not_count():
    x = torch.randn(1, 1, 7, 7, generator=torch.Generator().manual_seed(0))
    x[..., 0, 0], x[..., 3, 4] = math.inf, math.nan
    x, grid = x.cuda(), ones(1, 2, 2, 2) * -3
    with judged():
        F.adaptive_avg_pool2d(x, 5)
        F.adaptive_max_pool2d(x, 5)
        F.interpolate(x, 5)
        F.grid_sample(x, grid, align_corners=False)
        torch.addmm(x[0, 0], ones(7, 2), ones(2, 7), beta=0)


def test_a_product_accumulates_into_its_addend():
    total = ones(2, 2)
    with torch_dipu.record_fallbacks() as report:
        torch.addmm(total, ones(2, 3), ones(3, 2), beta=2, out=total)
        total.addr_(ones(2), ones(2), alpha=4)
    assert not report
    assert total.tolist() == [[9, 9], [9, 9]]


@under(slow(ASCEND.but("no_batches", without=("aclnnBatchMatMul*",))))
def test_a_kernel_for_one_product_serves_a_batch():
    with judged():
        torch.bmm(torch.randn(3, 2, 4).cuda(), torch.randn(3, 4, 5).cuda())
    assert "aten::mm" in torch_dipu._C.planned_parts_of("aten::bmm")


def test_a_batch_of_varied_lengths_leaves_no_plan():
    before = torch_dipu._C.planned_parts_of("aten::_ctc_loss")
    with torch_dipu.record_fallbacks() as report:
        F.ctc_loss(-ones(19, 2, 3), ones(2, 2, dtype=torch.long), [19, 17], [2, 1])
    assert not report
    assert torch_dipu._C.planned_parts_of("aten::_ctc_loss") == before


@under(exhaustive(BASIC))
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("function", "sizes"),
    [
        (lambda x, w, b: F.conv2d(x, w, b, 2, 3), [(4, 3, 224, 224), (8, 3, 7, 7), (8,)]),
        (lambda x, w: F.conv_transpose1d(x, w, stride=8), [(2, 16, 9000), (16, 8, 16)]),
        (lambda x: F.adaptive_avg_pool1d(x, 777), [(1, 2, 50_000)]),
        (lambda x: F.interpolate(x, (333, 517)), [(1, 2, 224, 224)]),
        (lambda x: F.interpolate(x, 64, mode="bicubic", antialias=True), [(1, 2, 512, 256)]),
        (torch.dot, [(1_000_000,), (1_000_000,)]),
    ],
    ids=["convolution", "transposed", "adaptive", "nearest", "antialiased", "dot"],
)
def test_real_sizes(function, sizes, dtype):
    torch.manual_seed(0)
    inputs = [torch.rand(each).to("cuda", dtype).requires_grad_() for each in sizes]
    gradient = torch.rand_like(function(*inputs))
    with judged():
        function(*inputs).backward(gradient)


@under(BASIC, slow(ASCEND))
@pytest.mark.parametrize(("upper", "left", "unit"), [(False, True, True), (True, False, False)])
def test_a_small_triangular_system_is_solved_on_the_device(upper, left, unit):
    torch.manual_seed(0)
    a = (torch.randn(2, 1, 9, 9) / 4 + 2 * torch.eye(9)).cuda().requires_grad_()
    b = torch.randn(3, 9, 9).cuda().requires_grad_()
    with judged():
        x = torch.linalg.solve_triangular(a, b, upper=upper, left=left, unitriangular=unit)
        x.square().sum().backward()
