"""Whole optimizer steps, by foreach kernels and by the fused ones."""

import pytest
import torch

from tests.kernels.support import FLOATS, everywhere, routed
from tests.support.set_ups import HOST, SIM, slow, under
from tests.vendors.ascend.set_ups import ASCEND
from torch_dipu._patches import optimizers

pytestmark = everywhere

OPTIMIZERS = [
    (torch.optim.Adam, {}),
    (torch.optim.Adam, {"weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    (torch.optim.AdamW, {"weight_decay": 0.1}),
    (torch.optim.SGD, {}),
    (torch.optim.SGD, {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "maximize": True}),
]
SIZES = [1, 17, 64, 3001]


def train(kind, options, device, dtype, rounding):
    """The parameters after three steps, and the launches of the last."""
    torch.manual_seed(0)
    parameters = [torch.randn(size).to(rounding).to(device, dtype) for size in SIZES]
    optimizer = kind(parameters, **({"lr": 0.05} | options))
    for _ in range(3):
        for each in parameters:
            sizeable = torch.rand(each.shape).add(0.5) * torch.randn(each.shape).sign()
            each.grad = sizeable.to(rounding).to(device, dtype)
        _, launches = routed(optimizer.step)
    return torch.cat(parameters).cpu().double(), launches


@pytest.mark.parametrize(("kind", "options"), OPTIMIZERS)
@pytest.mark.parametrize("way", ["foreach", "fused"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_step_is_all_kernels_and_as_close_as_pytorchs(kind, options, way, dtype, monkeypatch):
    monkeypatch.setattr(optimizers, "_gains_by_fusing", lambda _: False)  # Adam's lists stay lists.
    exact, _ = train(kind, options, "cpu", torch.double, dtype)
    # PyTorch's own fused SGD is wrong in 16 bits on the CPU.
    on_cpu = [train(kind, options | {x: True}, "cpu", dtype, dtype)[0] for x in (way, "foreach")]
    got, launches = train(kind, options | {way: True}, "cuda", dtype, dtype)
    assert {route for route, _ in launches} == {"kernel"}
    assert any(op.startswith(f"_{way}_") for _, op in launches)
    # Rounding errors of a few thousand elements agree only so far between two right orders.
    assert (got - exact).abs().mean() <= 1.1 * min((each - exact).abs().mean() for each in on_cpu)


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD])
@pytest.mark.parametrize("rate_device", ["cpu", "cuda"])
def test_fused_step_unscales_and_skips_an_overflow(kind, rate_device):
    def run(device, rate):
        parameter = torch.linspace(-1, 1, 50, device=device).requires_grad_()
        optimizer, scaler = kind([parameter], lr=rate, fused=True), torch.GradScaler(device)
        seen = []
        for factor in (1.0, torch.inf, 2.0):
            optimizer.zero_grad()
            scaler.scale((parameter * factor).square().sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            seen += [parameter.detach().cpu().clone(), parameter.grad.cpu()]
        return seen

    got, launches = routed(lambda: run("cuda", torch.tensor(0.125, device=rate_device)))
    assert [route for route, op in launches if op.startswith("_fused_")] == ["kernel"] * 3
    torch.testing.assert_close(got, run("cpu", 0.125), equal_nan=True)


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_fused_step_on_mixed_layouts_falls_back_and_is_right(kind, dtype):
    def step(device, dtype, fused):
        whole = torch.arange(200.0).view(10, 20).div(64).to(device, dtype)
        parameters = [whole[:4], whole[4:7, ::2], whole[7:].t()]
        for each in parameters:
            each.grad = torch.linspace(-1, 1, each.numel()).view(each.shape).to(device, dtype)
        return whole, routed(kind(parameters, lr=0.5, fused=fused).step)[1]

    (got, launches), (wanted, _) = step("cuda", dtype, True), step("cpu", torch.double, False)
    assert launches[-1][0] == "fallback"
    torch.testing.assert_close(got.cpu().double(), wanted, rtol=0, atol=8 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("step", [torch._fused_adam_, torch._fused_adamw_])
def test_fused_adam_ignores_largest_squares_without_amsgrad(step):
    lists = [[torch.ones(3, device="cuda")] for _ in range(5)]
    numbers = {"lr": 0.5, "beta1": 0.0, "beta2": 0.0, "weight_decay": 0.0, "eps": 0.0}
    step(*lists, [torch.ones((), device="cuda")], **numbers, amsgrad=False, maximize=False)
    assert (lists[0][0].tolist(), lists[4][0].tolist()) == ([0.5] * 3, [1] * 3)


@under(HOST, SIM, slow(ASCEND))
@pytest.mark.parametrize("step", [torch._fused_adam_, torch._fused_adamw_])
def test_largest_squares_are_ignored_without_amsgrad(step):
    def stepped(largest):
        state = [[torch.full((5,), 0.5, device="cuda")] for _ in range(4)]
        rates = {"lr": 0.1, "beta1": 0.9, "beta2": 0.9, "weight_decay": 0.1, "eps": 1e-8}
        steps = [torch.ones((), device="cuda")]
        step(*state, largest, steps, **rates, amsgrad=False, maximize=False)
        return state[0][0]

    unused = torch.full((5,), 9.0, device="cuda")
    torch.testing.assert_close(stepped([unused]), stepped([]))
    assert unused.tolist() == [9] * 5
