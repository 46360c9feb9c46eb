"""Cases from the ModuleInfo database: outputs, gradients and buffers, training and evaluating."""

import copy
from functools import partial

import torch
from torch.testing._internal.common_modules import module_db

from tests.opinfo.checks import Call, in_channels_last
from torch_dipu._conform.trees import gradients

PREDICTED_SAMPLES = 2


def run_module(prototype, device, args, kwargs, needs_gradients):
    module = copy.deepcopy(prototype).to(device)
    with torch.set_grad_enabled(needs_gradients):
        output = module(*args, **kwargs)
    inputs = (args, kwargs, list(module.parameters()))
    return output, gradients(output, inputs) if needs_gradients else [], list(module.buffers())


def _build(info, sample, dtype, training):
    constructor, forward = sample.constructor_input, sample.forward_input
    module = info.module_cls(*constructor.args, **constructor.kwargs).to(dtype).train(training)
    if info.is_lazy:  # Both devices must start from the same weights.
        with torch.no_grad():
            module(*forward.args, **forward.kwargs)
    return module


def samples_of(info, dtype):
    """Yields (name, module, input), in training and then in evaluation."""
    for training in (True, False):
        samples = info.module_inputs_func(
            info, device="cpu", dtype=dtype, requires_grad=True, training=training
        )
        for index, sample in enumerate(samples):
            if sample.forward_input is not None:
                name = f"{index} ({sample.desc}, training={training})"
                yield name, _build(info, sample, dtype, training), sample.forward_input


def check_module(info, dtype, checker):
    for name, module, forward in samples_of(info, dtype):
        predicts = int(name.split()[0]) < PREDICTED_SAMPLES
        # Without gradients, evaluation reaches the fused paths of attention and transformers.
        for check in ("backward",) if module.training else ("backward", "forward"):
            args = ("cpu", forward.args, forward.kwargs, check == "backward")
            call = Call(partial(run_module, module), args, keeps_requires_grad=True)
            checker.agree(check, name, call, predicts)
            if predicts and (reordered := in_channels_last(call)):
                checker.agree(check, f"{name} in channels-last", reordered, predicts)


def cases():
    for info in module_db:
        for dtype in info.supported_dtypes("cpu"):
            yield "module", info.name, dtype, partial(check_module, info, dtype)
