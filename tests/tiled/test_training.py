"""Autograd, and modules whose weights are tiled."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tests.support.set_ups import (
    SIM,
    under,
)
from tests.tiled.support import DEVICE, cast, format_of, in_both_modes, sample

pytestmark = under(SIM)

CASES = {
    "Linear": (lambda: nn.Linear(20, 18), (2, 3, 20), "FRACTAL_NZ", "FRACTAL_NZ"),
    "Conv2d": (lambda: nn.Conv2d(18, 5, 3), (2, 18, 4, 4), "FRACTAL_Z", "NC1HWC0"),
    "Conv3d": (lambda: nn.Conv3d(3, 17, 2), (2, 3, 3, 3, 3), "FRACTAL_Z_3D", "NDC1HWC0"),
}
OPTIMIZERS = {
    "SGD": lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9, foreach=False),
    "foreach AdamW": lambda weights: torch.optim.AdamW(weights, 0.01, eps=1e-3, foreach=True),
    "fused Adam": lambda weights: torch.optim.Adam(weights, 0.01, eps=1e-3, fused=True),
}


def modules(case):
    """The module on the CPU, its twin with a tiled weight, and an input."""
    make, shape, name, _ = CASES[case]
    torch.manual_seed(0)
    reference = make()
    module = copy.deepcopy(reference).to(DEVICE)
    module.weight.data = cast(module.weight.data, name)
    return reference, module, torch.randn(shape)


@in_both_modes
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_agrees_with_the_cpu(case, mode):
    reference, module, inputs = modules(case)
    with mode():
        for given in (inputs.to(DEVICE), cast(inputs.to(DEVICE), CASES[case][3])):
            assert_close(module(given).cpu(), reference(inputs))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_training_agrees_with_the_cpu_and_keeps_the_format(case, optimizer):
    reference, module, inputs = modules(case)
    for each, given in ((reference, inputs), (module, inputs.to(DEVICE))):
        steps = OPTIMIZERS[optimizer](each.parameters())
        for _ in range(3):
            steps.zero_grad()
            each(given).square().mean().backward()
            nn.utils.clip_grad_norm_(each.parameters(), 1.0)
            steps.step()
    assert format_of(module.weight) == CASES[case][2]
    assert_close(module.state_dict(), reference.state_dict(), check_device=False)


def test_autocast_trains_a_tiled_weight():
    reference, module, inputs = modules("Linear")
    with torch.autocast(DEVICE, torch.bfloat16):
        outputs = module(inputs.to(DEVICE))
    outputs.sum().backward()
    reference(inputs).sum().backward()
    assert outputs.dtype == torch.bfloat16
    assert_close(module.weight.grad.cpu(), reference.weight.grad, atol=0.05, rtol=0.02)


@in_both_modes
def test_module_keeps_the_format_when_it_is_loaded_copied_or_moved():
    reference, module, inputs = modules("Linear")
    nn.init.normal_(reference.weight)
    module.load_state_dict(reference.state_dict())
    twin = copy.deepcopy(module).to(f"{DEVICE}:1")
    assert format_of(module.weight) == format_of(twin.weight) == "FRACTAL_NZ"
    assert_close(twin(inputs.to(f"{DEVICE}:1")).cpu(), reference(inputs))
    assert_close(module.cpu()(inputs), reference(inputs))


@in_both_modes
def test_gradients_of_two_orders_pass_through_casts_aliases_and_writes():
    def gradients(leaf, tile):
        leaf.requires_grad_()
        tiled = tile(leaf.sin())
        tiled.add_(leaf)
        (first,) = torch.autograd.grad((tiled.view_as(tiled) ** 3).sum(), leaf, create_graph=True)
        return first, *torch.autograd.grad(first.sum(), leaf)

    values = torch.randn(3, 18)
    actual = gradients(values.to(DEVICE), lambda x: cast(x, "FRACTAL_NZ"))
    assert_close(actual, gradients(values, torch.clone), check_device=False, atol=1e-4, rtol=1e-4)


def test_backward_takes_a_tiled_gradient():
    values, tiled = sample(shape=(3, 18))
    leaf = torch.ones(18, 3, device=DEVICE, requires_grad=True)
    leaf.t().backward(tiled)
    assert torch.equal(leaf.grad.cpu(), values.t())


def test_forward_mode_carries_a_tangent_through_a_cast():
    ones = torch.ones(3, 18, device=DEVICE)
    with torch.autograd.forward_ad.dual_level():
        tiled = cast(torch.autograd.forward_ad.make_dual(ones * 3, ones), "FRACTAL_NZ")
        tangent = torch.autograd.forward_ad.unpack_dual(tiled * tiled).tangent
    assert torch.equal(tangent, ones * 6)


def test_a_leaf_is_protected_from_writes_as_any_other():
    values, tiled = sample()
    with pytest.raises(RuntimeError, match="leaf Variable"):
        tiled.requires_grad_().add_(1)
    assert torch.equal(tiled.detach().cpu(), values)
