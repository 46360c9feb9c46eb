"""Cases from the optimizer database: weights and state after a few steps, in every variant."""

import copy
from contextlib import ExitStack
from functools import partial
from unittest import mock

import torch
from torch.testing._internal import common_optimizers as database

from tests.opinfo.checks import DEVICE, Call

STEPS = 3
REAL_DTYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
COMPLEX_DTYPES = (torch.complex128, torch.complex64)


def train(info, options, weights, targets):
    optimizer = info.optim_cls(weights, **copy.deepcopy(options))

    def closure():
        errors = [weight - target for weight, target in zip(weights, targets, strict=True)]
        for weight, error in zip(weights, errors, strict=True):
            weight.grad = error.to_sparse() if info.only_supports_sparse_grads else error
        return sum(error.abs().square().sum() for error in errors) / 2

    # The CPU is refused as capturable, though it can do the arithmetic.
    with ExitStack() as patches:
        for base in info.optim_cls.__mro__[:-2]:
            check = f"{base.__module__}._get_capturable_supported_devices"
            patches.enter_context(mock.patch(check, return_value=["cpu", DEVICE], create=True))
        for _ in range(STEPS):
            optimizer.step(closure)
    return weights, [optimizer.state[weight] for weight in weights]


def check_optimizer(info, dtype, checker):
    variants = database._get_optim_inputs_including_global_cliquey_kwargs(DEVICE, dtype, info)
    weights, targets = (
        [torch.randn(shape, dtype=dtype) for shape in [(5, 3), (2, 7)]] for _ in "wt"
    )
    for variant in variants:
        run = partial(train, info, variant.kwargs)
        # Step counts stay on the CPU unless the optimizer is fused or capturable.
        checker.agree(
            "step", variant.desc, Call(run, (weights, targets), may_return_cpu_tensors=True)
        )


def cases():
    for info in database.optim_db:
        for dtype in REAL_DTYPES + (COMPLEX_DTYPES if info.supports_complex else ()):
            yield "optimizer", info.name, dtype, partial(check_optimizer, info, dtype)
