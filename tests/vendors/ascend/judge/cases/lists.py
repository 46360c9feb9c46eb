"""Foreach ops and optimizers. On CANN 8.0, both libraries use the foreach ops without V2."""

from functools import partial

import torch

from tests.vendors.ascend.judge.case import case, positive

LIST, POSITIVE = [(3, 4), (5,), (2, 1, 3)], [positive(3, 4), positive(5), positive(2, 1, 3)]
NUMBERS = [0.5, -1.25, 0.75]


def foreach(name, *arguments, **options):
    return lambda *lists: getattr(torch, f"_foreach_{name}")(*lists, *arguments, **options)


def zeroed(tensors):
    torch._foreach_zero_(tensors)
    return tensors


for name in ("abs", "erf", "erfc", "exp", "neg"):
    case(f"foreach {name}", foreach(name), LIST)
for name in ("log", "log10", "log2", "reciprocal", "sqrt"):
    case(f"foreach {name}", foreach(name), POSITIVE)
for name in ("add", "sub", "mul", "div", "maximum", "minimum"):
    case(f"foreach {name} numbers", foreach(name, NUMBERS), LIST)
for name in ("mul", "div", "maximum", "minimum"):
    case(f"foreach {name} lists", foreach(name), LIST, POSITIVE)
case("foreach lerp lists", foreach("lerp"), LIST, LIST, POSITIVE)
case("foreach lerp a number", foreach("lerp", 0.3), LIST, LIST)
case("foreach norm 1", foreach("norm", 1), LIST)
case("foreach norm 2", foreach("norm", 2), LIST)
case("foreach zero", zeroed, LIST)
case("foreach of a long list", foreach("mul", 0.3), [(2,)] * 60)

for release in ("CANN 9.1", "CANN 8.0"):
    on_release = partial(case, set_up=release)
    for name in ("floor", "frac"):
        on_release(f"foreach {name} on {release}", foreach(name), LIST)
    for name in ("add", "sub", "mul", "div", "maximum", "minimum"):
        on_release(f"foreach {name} a number on {release}", foreach(name, 0.3), LIST)
    for name in ("add", "sub"):
        on_release(f"foreach {name} lists on {release}", foreach(name, alpha=0.3), LIST, LIST)
    for name in ("addcmul", "addcdiv"):
        on_release(f"foreach {name} on {release}", foreach(name, 0.3), LIST, LIST, POSITIVE)


def fused_adamw(parameters, gradients, means, squares, largest, steps, amsgrad, maximize):
    state = [parameters, gradients, means, squares, largest if amsgrad else [], steps]
    settings = {"lr": 0.3, "beta1": 0.6, "beta2": 0.8, "weight_decay": 0.2, "eps": 0.1}
    torch._fused_adamw_(*state, **settings, amsgrad=amsgrad, maximize=maximize)
    return parameters, means, squares, largest


def trained(optimizer, parameters, gradients, **settings):
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
    stepper = optimizer(parameters, lr=0.3, weight_decay=0.2, foreach=True, **settings)
    stepper.step()
    stepper.step()
    return parameters


def clipped(parameters, gradients):
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
    return torch.nn.utils.clip_grad_norm_(parameters, 0.7, foreach=True), gradients


STATE = [LIST, LIST, LIST, POSITIVE, POSITIVE, [torch.tensor(3.0)] * 3]
case("fused adamw amsgrad", partial(fused_adamw, amsgrad=True, maximize=False), *STATE)
case("fused adamw maximizing", partial(fused_adamw, amsgrad=False, maximize=True), *STATE)
case("adamw", partial(trained, torch.optim.AdamW, betas=(0.6, 0.8)), LIST, LIST)
case("sgd", partial(trained, torch.optim.SGD, momentum=0.6), LIST, LIST)
case("clip_grad_norm", clipped, LIST, LIST)
