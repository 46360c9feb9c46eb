"""Long sums and extreme numbers against float64. tests/opinfo runs every size and dtype."""

import math

import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.opinfo.judging import Judging
from torch_dipu._conform import hard_calls

NARROW = (torch.float16, torch.bfloat16)


def failures_of(work, *arguments):
    torch.manual_seed(0)
    with Judging() as judging:
        work(*arguments)
    assert judging.judged > 0
    return judging.failures


class AsOnTheCpu(TorchDispatchMode):
    """Gives the device the results of the CPU's kernels, with none of dipu's wider copies."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if (
            op.is_view
            or op.name() in ("aten::_to_copy", "aten::copy_")
            or torch.Tag.inplace_view in op.tags
        ):
            return op(*args, **kwargs)
        given = tree_leaves((args, kwargs))
        is_for_device = any(
            getattr(x, "device", x).type == "cuda"
            for x in given
            if isinstance(x, torch.Tensor | torch.device)
        )
        on_cpu = tree_map_only(torch.Tensor, torch.Tensor.cpu, (args, kwargs))
        args_on_cpu, kwargs_on_cpu = tree_map_only(
            torch.device, lambda _: torch.device("cpu"), on_cpu
        )
        try:
            result = op(*args_on_cpu, **kwargs_on_cpu)
        except NotImplementedError:  # The CPU lacks this dtype.
            return op(*args, **kwargs)
        if op._schema.is_mutable:
            return kwargs.get("out", args[0]).copy_(result)
        return tree_map_only(torch.Tensor, torch.Tensor.cuda, result) if is_for_device else result


@pytest.mark.parametrize("name", hard_calls.LONG_SUMS)
def test_long_sum_is_rounded_once(name):
    assert not failures_of(hard_calls.long_sum, name, torch.bfloat16, 3000)


@pytest.mark.parametrize("name", ["cross_entropy", "grid_sample", "embedding", "avg_pool"])
def test_more_terms_than_float16_can_count(name):
    assert not failures_of(hard_calls.long_sum, name, torch.float16, 70_000)


@pytest.mark.parametrize("name", hard_calls.WITH_NUMBERS)
@pytest.mark.parametrize(
    ("dtype", "number"), list(zip(NARROW * 2, (1e5, 0.999, 1e-8, -0.999), strict=True))
)
def test_number_keeps_float32s_precision(name, dtype, number):
    assert not failures_of(hard_calls.with_number, name, dtype, number)


@pytest.mark.parametrize("name", ["index_add", "index_put", "avg_pool", "windows", "sparse"])
def test_judge_fails_the_cpus_own_16_bit_sums(name):
    with AsOnTheCpu():
        assert failures_of(hard_calls.long_sum, name, torch.bfloat16, 3000)


def test_judge_fails_a_number_that_is_rounded_first():
    with AsOnTheCpu():
        assert failures_of(hard_calls.with_number, "zero-dimensional", torch.bfloat16, 0.999)


def test_judge_holds_a_small_element_to_its_own_size():
    with torch.library._scoped_library("precision_test", "DEF") as library:
        library.define("expm1(Tensor x) -> Tensor")
        library.impl("expm1", lambda x: x.exp() - 1, "CUDA")
        x = torch.tensor([1e-3, 9.0], dtype=torch.bfloat16, device="cuda")
        (failure,) = failures_of(torch.ops.precision_test.expm1, x)
    assert "1 of 2 differ, first [0]" in failure


LONG_IN_FLOAT32 = {
    "norm": lambda x: (x.norm(3), x.view(-1, 2).norm(0.5, 0)),
    "prod": lambda x: (1 + (x - 0.5) * 1e-4).prod(),
    "cdist": lambda x: torch.cdist(x[None], x.flip(0)[None], 3),
    "mm": lambda x: x.view(1, -1) @ x.view(-1, 1),
    "batch_norm": lambda x: functional.batch_norm(x.view(-1, 2), None, None, training=True),
    "weight_norm": lambda x: torch._weight_norm(x.view(-1, 2), x[None, :2], 1),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LONG_IN_FLOAT32)
def test_millions_of_float32_terms(name):
    x = torch.rand(1 << 21, generator=torch.Generator().manual_seed(0)).cuda()
    assert not failures_of(LONG_IN_FLOAT32[name], x)


def test_judge_fails_the_cpus_own_long_float32_norm():
    with AsOnTheCpu():
        assert failures_of(lambda: torch.rand(1 << 21, device="cuda").norm(3))


def test_histogram_counts_past_float32s_last_whole_step():
    assert torch.ones(1, device="cuda").expand(2**24 + 64).histc(1, 0, 2).item() == 2**24 + 64


def test_16_bit_default_dtype():
    torch.set_default_dtype(torch.bfloat16)
    try:
        difference = torch.ones(3, dtype=torch.long, device="cuda") - 0.999
        window = torch.hann_window(3000, device="cuda")
    finally:
        torch.set_default_dtype(torch.float32)
    assert difference.dtype == window.dtype == torch.bfloat16
    assert window[5].item() == pytest.approx(math.sin(math.pi * 5 / 3000) ** 2, rel=0.01)
    assert difference.tolist() == pytest.approx([0.001] * 3, rel=0.01)


def test_mean_loss_of_more_targets_than_float16_holds_has_a_gradient():
    logits = torch.zeros(70_000, 2, dtype=torch.float16, device="cuda", requires_grad=True)
    loss = functional.cross_entropy(logits, torch.zeros(70_000, dtype=torch.long, device="cuda"))
    (loss * 1024).backward()
    assert logits.grad[0].tolist() == pytest.approx([-512 / 70_000, 512 / 70_000], rel=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN])
@pytest.mark.parametrize("is_autocast", [False, True])
def test_recurrent_weights_gradient_is_summed_over_every_step(kind, is_autocast):
    torch.manual_seed(0)
    layer = kind(2, 2).bfloat16().double()
    steps = torch.ones(600, 1, 2)
    layer(steps.double())[0].sum().backward()
    wanted = layer.weight_ih_l0.grad
    layer.zero_grad()
    dtype = torch.float32 if is_autocast else torch.bfloat16
    with torch.autocast("cuda", torch.bfloat16, enabled=is_autocast):
        output = layer.to("cuda", dtype)(steps.to("cuda", dtype))[0]
    output.sum().backward()
    assert output.dtype == torch.bfloat16
    torch.testing.assert_close(layer.weight_ih_l0.grad.cpu().double(), wanted, rtol=2**-7, atol=0)


def test_ctc_gradient_does_not_start_from_rounded_sums():
    torch.manual_seed(0)
    scores = torch.randn(300, 1, 9).log_softmax(2).bfloat16()
    targets = torch.randint(1, 9, (1, 20))

    def gradient(x):
        loss = functional.ctc_loss(x.requires_grad_(), targets.to(x.device), [300], [20])
        return torch.autograd.grad(loss, x)[0].cpu().double()

    torch.testing.assert_close(
        gradient(scores.cuda()), gradient(scores.double()), rtol=0.01, atol=1e-4
    )


def test_ctc_loss_under_autocast_is_float32():
    scores = torch.zeros(400, 60, 30, device="cuda").log_softmax(2).half()
    targets = torch.ones(60, 20, dtype=torch.long, device="cuda")
    with torch.autocast("cuda"):
        loss = functional.ctc_loss(scores, targets, [400] * 60, [20] * 60, reduction="sum")
    assert loss.dtype == torch.float32
    assert 65504 < loss.item() < math.inf


def test_cross_entropy_with_smoothing_or_probabilities_does_not_overflow():
    logits = torch.zeros(8, 32000, dtype=torch.float16, device="cuda")
    targets = torch.zeros(8, dtype=torch.long, device="cuda")
    smoothed = functional.cross_entropy(logits, targets, label_smoothing=0.1)
    many = logits.view(-1, 4)
    soft = functional.cross_entropy(many, torch.full_like(many, 0.25))
    assert smoothed.dtype == soft.dtype == torch.float16
    assert [smoothed.item(), soft.item()] == pytest.approx([math.log(32000), math.log(4)], rel=1e-3)
