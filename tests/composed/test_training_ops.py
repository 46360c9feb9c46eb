"""Norms, losses, optimizers, GradScaler and fake quantisation."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization

import torch_dipu
from tests.composed.support import ASCEND, BASIC, judged
from tests.support.set_ups import slow, under
from torch_dipu import _C, _compose

pytestmark = under(BASIC, slow(ASCEND))
aten = torch.ops.aten
FLOATS = [torch.float32, slow(torch.bfloat16)]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def drawn(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).cuda()


NORMS = {
    "layer": lambda: nn.LayerNorm([5, 7]),
    "bare_layer": lambda: nn.LayerNorm(7, elementwise_affine=False),
    "rms": lambda: nn.RMSNorm(7, 1e-6),
    "group": lambda: nn.GroupNorm(2, 6),
    "bare_group": lambda: nn.GroupNorm(3, 6, affine=False),
    "batch": lambda: nn.BatchNorm2d(6),
    "frozen_batch": lambda: nn.BatchNorm2d(6).eval(),
    "instance": lambda: nn.InstanceNorm2d(6, affine=True, track_running_stats=True),
    "weight": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(7, 3)),
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, slow(torch.channels_last)], ids=str)
@pytest.mark.parametrize("name", NORMS)
def test_norms_and_their_gradients(name, layout, dtype):
    norm = NORMS[name]()
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    norm.to("cuda", dtype)
    x = (drawn(4, 6, 5, 7, dtype=dtype) + 20).contiguous(memory_format=layout).requires_grad_()
    with judged():
        y = norm(x)
        y.backward(y.detach().sin())


def test_batch_norm_keeps_its_running_statistics_in_float32_under_autocast():
    norm, x = nn.BatchNorm1d(3, momentum=0.3), torch.randn(50, 3).half() * 300
    on_device = copy.deepcopy(norm).cuda()
    for _ in range(2):
        norm(x.float())
        assert on_device(x.cuda()).dtype == torch.float16
    torch.testing.assert_close(on_device.state_dict(), norm.state_dict(), check_device=False)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_steps_of_sync_batch_norm(dtype):
    x, gradient = drawn(2, 4, 3, 5, dtype=dtype)
    weight, bias, running_mean, running_variance = drawn(4, 3)
    counts = torch.tensor([5, 15], device="cuda", dtype=torch.int32)
    with judged():
        by_rank = [torch.batch_norm_stats(part, 1e-5) for part in x.split([1, 3])]
        stacked = [torch.stack(each) for each in zip(*by_rank, strict=True)]
        saved = torch.batch_norm_gather_stats_with_counts(
            x, *stacked, running_mean, running_variance, 0.1, 1e-5, counts.float()
        )
        torch.batch_norm_elemt(x, weight, bias, *saved, 1e-5)
        sums = torch.batch_norm_backward_reduce(gradient, x, *saved, weight, True, True, True)
        torch.batch_norm_backward_elemt(gradient, x, *saved, weight, *sums[:2], counts)


LOSSES = {
    "mse": lambda x, labels, **how: F.mse_loss(x, x.detach().sin(), **how),
    "smooth_l1": lambda x, labels, **how: F.smooth_l1_loss(x, x.detach().sin(), beta=0.3, **how),
    "huber": lambda x, labels, **how: F.huber_loss(x, x.detach().sin(), delta=0.3, **how),
    "bce": lambda x, labels, **how: F.binary_cross_entropy(
        x.clamp(0, 1), labels.to(x.dtype) / 5, **how
    ),
    "nll": lambda x, labels, **how: F.nll_loss(
        x, labels[:, 0], x.detach()[0].abs(), ignore_index=1, **how
    ),
    "nll_2d": lambda x, labels, **how: F.nll_loss(x.view(1, 6, 2, 2), labels[:2, :2][None], **how),
    "margin": lambda x, labels, **how: F.multi_margin_loss(
        x, labels[:, 0], 2, 0.7, x.detach()[0], **how
    ),
    "multilabel": lambda x, labels, **how: F.multilabel_margin_loss(x, labels - 1, **how),
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", LOSSES)
def test_losses_and_their_gradients(name, dtype):
    x, labels = drawn(4, 6, dtype=dtype).requires_grad_(), torch.randint(6, (4, 6)).cuda()
    with judged():
        for reduction in ("none", "mean", "sum"):
            loss = LOSSES[name](x, labels, reduction=reduction)
            torch.autograd.grad(loss, x, loss.detach().cos())


def test_an_ignored_target_hides_an_infinite_score():
    x = torch.tensor([[-math.inf, 0], [-1, -2]], device="cuda").view(1, 2, 2, 1)
    assert F.nll_loss(x, torch.tensor([[[-100], [1]]], device="cuda")) == 2


@under(BASIC)
def test_a_float16_mean_over_more_targets_than_float16_counts():
    x = drawn(70_000, 2, dtype=torch.float16).requires_grad_()
    labels = torch.zeros(70_000, dtype=torch.int64, device="cuda")
    F.nll_loss(x, labels).mul(1000).backward()
    assert x.grad[0].tolist() == pytest.approx([-1 / 70, 0], rel=1e-3)


@under(BASIC)
@pytest.mark.parametrize(
    ("loss", "good", "bad"),
    [
        (lambda x, value: F.nll_loss(x, value.expand(2)), 2, 3),
        (lambda x, value: F.nll_loss(x, value.expand(2)), 2, -1),
        (lambda x, value: F.multi_margin_loss(x, value.expand(2)), 2, 3),
        (lambda x, value: F.multilabel_margin_loss(x, value.expand(2, 3)), -1, -2),
        (lambda x, value: F.binary_cross_entropy(x * 0 + value, x.sigmoid()), 1, 2),
    ],
)
def test_a_value_out_of_range_fails_a_planned_loss(loss, good, bad):
    x = drawn(2, 3)
    assert loss(x, torch.tensor(good, device="cuda")).isfinite()
    with pytest.raises((RuntimeError, IndexError)):
        loss(x, torch.tensor(bad, device="cuda")).item()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Adam", {"weight_decay": 0.1, "amsgrad": True, "maximize": True}),
        ("AdamW", {}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "dampening": 0.2}),
    ],
    ids=str,
)
@under(slow(BASIC), slow(ASCEND))  # An optimizer imports PyTorch's compiler.
def test_fused_optimizers_skip_the_step_that_overflows(name, options):
    def trained(parameters, gradients, **how):
        parameters = [each.clone().requires_grad_() for each in parameters]
        optimizer = getattr(torch.optim, name)(parameters, lr=0.03, **options, **how)
        scaler = torch.amp.GradScaler(parameters[0].device.type, growth_interval=2)
        for each in gradients:
            optimizer.zero_grad()
            scaler.scale((torch.stack(parameters) * each).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
        return parameters, scaler.get_scale()

    parameters, gradients = torch.randn(2, 5), torch.randn(5, 2, 5)
    gradients[1, 1, 2] = math.inf
    on_device = parameters.cuda(), gradients.cuda()
    with torch_dipu.record_fallbacks() as report:
        found = trained(*on_device, fused=True)
    assert not report
    torch.testing.assert_close(found, trained(parameters, gradients), check_device=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_fused_steps(dtype):
    parameter, gradient, average, square = ([each] for each in drawn(4, 9, dtype=dtype).abs())
    steps, rate = [torch.tensor(3.0, device="cuda")], torch.tensor(0.01, device="cuda")
    common = {"weight_decay": 0.1, "eps": 1e-8, "maximize": False}
    adam = {"beta1": 0.9, "beta2": 0.999, "amsgrad": False, **common}
    with judged():
        torch._fused_adam_(parameter, gradient, average, square, [], steps, lr=0.01, **adam)
        torch._fused_adamw_(parameter, gradient, average, square, [], steps, lr=rate, **adam)
        torch._fused_adagrad_(parameter, gradient, square, steps, lr=0.01, lr_decay=0.1, **common)


def test_unscaling_float16_by_a_factor_that_it_cannot_hold():
    gradient, found = torch.full((3,), 2.0**15, device="cuda").half(), torch.zeros(1, device="cuda")
    torch._amp_foreach_non_finite_check_and_unscale_([gradient], found, found + 2.0**-26)
    assert (gradient.tolist(), found.item()) == ([2.0**-11] * 3, 0)


@under(BASIC)
def test_one_plan_with_no_copy_serves_all_learning_rates(monkeypatch):
    x, y, z = drawn(3, 11)
    exact = [each.cpu().double() for each in (x, y, z)]

    def step(x, y, z, rate):
        x.addcdiv_(y, z, value=-rate).addcmul_(y, y, value=rate).lerp_(z, rate)

    for place, rate in enumerate([0.01, 0.02, 0.003]):
        step(x, y, z, rate)
        step(*exact, rate)
        if place == 0:
            monkeypatch.setattr(_compose, "attempts_for", None)
    torch.testing.assert_close(x.cpu(), exact[0].float())
    for op in ("addcdiv_", "addcmul_", "lerp_.Scalar"):
        assert len(_C.planned_parts_of(f"aten::{op}")) == 3


@pytest.mark.parametrize(
    "scheme",
    [torch.per_tensor_affine, torch.per_tensor_symmetric, torch.per_channel_symmetric],
    ids=str,
)
def test_quantization_aware_training_follows_the_cpu(scheme):
    def outcomes(module, batches):
        batches = batches.clone().requires_grad_()
        outputs = [module(batch) for batch in batches]
        return (
            outputs,
            torch.autograd.grad(torch.stack(outputs).sum(), batches),
            module.state_dict(),
        )

    by_channel = scheme == torch.per_channel_symmetric
    observer = getattr(quantization, f"MovingAverage{'PerChannel' * by_channel}MinMaxObserver")
    module = quantization.FusedMovingAvgObsFakeQuantize(
        observer, -128, 127, dtype=torch.qint8, qscheme=scheme
    )
    batches = torch.randn(3, 4, 20) * torch.tensor([1, 2, 0.5]).view(3, 1, 1)
    on_device = copy.deepcopy(module).cuda(), batches.cuda()
    with torch_dipu.record_fallbacks() as report:
        found = outcomes(*on_device)
    assert not report
    torch.testing.assert_close(found, outcomes(module, batches), check_device=False)


def test_fake_quantization_and_its_gradients():
    x, scale, zero = drawn(3, 40), drawn(3).abs() * 0.1, drawn(3) * 3
    learnable = [each.clone().requires_grad_() for each in (x, scale, zero)]
    first = [learnable[0], learnable[1][:1], learnable[2][:1]]
    with judged():
        torch.fake_quantize_per_tensor_affine(x, 0.1, 2, -8, 7)
        torch.fake_quantize_per_tensor_affine(x, scale[:1], zero[:1].int(), -8, 7)
        torch.fake_quantize_per_channel_affine(x, scale, zero.int(), 0, -8, 7)
        torch._fake_quantize_learnable_per_tensor_affine(*first, -8, 7, 0.5).backward(x)
        torch._fake_quantize_learnable_per_channel_affine(*learnable, 0, -8, 7, 0.5).backward(x)
