"""SwiGLU, rotary embedding and the residual norm, against other formulas in float64."""

import pytest
import torch

from tests.composed.support import ASCEND, BASIC
from tests.fused.formulas import add_rms_norm, rotary, swiglu
from tests.support.set_ups import HOST, SEPARATE, SIM, slow, under

ops = torch.ops.dipu


CASES = {
    "swiglu": (ops.swiglu, swiglu, [(3, 5, 256)], ()),
    "rotary": (ops.rotary_embedding, rotary, [(2, 7, 4, 64), (7, 1, 64), (7, 1, 64)], ()),
    "interleaved": (ops.rotary_embedding, rotary, [(5, 3, 32), (5, 1, 32), (5, 1, 32)], (True,)),
    "norm": (ops.add_rms_norm, add_rms_norm, [(3, 4, 4096), (3, 4, 4096), (4096,)], (0.25,)),
}


def results_and_gradients(function, tensors, others):
    tensors = [each.detach().requires_grad_() for each in tensors]
    results = function(*tensors, *others)
    results = results[:2] if isinstance(results, tuple) else (results,)
    torch.manual_seed(1)
    grads = [torch.randn(each.shape).bfloat16().to(each) for each in results]
    return [*results, *torch.autograd.grad(results, tensors, grads)]


@under(HOST, SIM, slow(SEPARATE), slow(BASIC), slow(ASCEND))
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_agrees_with_float64(case, dtype, set_up):
    op, reference, shapes, others = CASES[case]
    torch.manual_seed(0)
    tensors = [
        torch.randn(shape[::-1]).to(dtype).permute(*range(len(shape))[::-1]) for shape in shapes
    ]
    device = "dipu" if set_up.name == SEPARATE.name else "cuda"
    got = results_and_gradients(op, [each.to(device) for each in tensors], others)
    wanted = results_and_gradients(reference, [each.double() for each in tensors], others)
    assert got[0].is_contiguous()
    for mine, exact in zip(got, wanted, strict=True):
        assert mine.dtype == dtype
        error = 2 * torch.finfo(dtype).eps
        torch.testing.assert_close(
            mine.cpu().double(), exact, rtol=error, atol=error * exact.abs().max().item()
        )


def small(case, **options):
    op, _, shapes, others = CASES[case]
    torch.manual_seed(0)
    shapes = [[min(size, 2) for size in shape[:-1]] + [4] for shape in shapes]
    return op, (*(torch.randn(shape, **options) for shape in shapes), *others)


@pytest.mark.parametrize("case", CASES)
def test_second_derivatives(case):
    op, arguments = small(case, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(op, arguments, fast_mode=True)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_meets_pytorchs_rules_for_compiled_ops(case):
    op, arguments = small(case, device="cuda", requires_grad=True)
    assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


@under(HOST, SIM)
@pytest.mark.parametrize("case", CASES)
def test_replays_in_a_graph(case):
    op, arguments = small(case, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = op(*arguments)
    arguments[0].mul_(3)
    graph.replay()
    torch.testing.assert_close(got, op(*arguments))


@pytest.mark.parametrize("case", CASES)
def test_takes_no_rows(case):
    op, _, shapes, others = CASES[case]
    tensors = [torch.ones([0] * (s == shapes[0]) + [*s], device="cuda") for s in shapes]
    assert all(each.sum() == 0 for each in results_and_gradients(op, tensors, others))


@under(HOST, slow(ASCEND))
@pytest.mark.parametrize(
    ("op", "shapes", "others", "words"),
    [
        ("swiglu", [(2, 5)], (), "last size is even"),
        ("swiglu_backward", [(2, 4), (2, 4)], (), "not that of the result"),
        ("rotary_embedding", [(2, 8), (2, 4), (2, 4)], (), "one even last size"),
        ("rotary_embedding", [(1, 8), (2, 8), (2, 8)], (), "broadcasts to the input's"),
        ("add_rms_norm", [(2, 8), (1, 8), (8,)], (1e-5,), "one dtype and shape"),
        ("add_rms_norm", [(2, 8), (2, 8), (1,)], (1e-5,), "a weight for their last"),
        ("rms_norm_backward", [(2, 8), (2, 8), (1, 1), (8,)], (), "one root for each row"),
    ],
)
def test_bad_shapes_are_named(op, shapes, others, words):
    with pytest.raises(RuntimeError, match=words):
        getattr(ops, op)(*(torch.ones(shape, device="cuda") for shape in shapes), *others)
