"""Cases that judge precision: every database's samples, and the hard calls that they lack."""

import contextlib
import copy
import random
from functools import partial

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.testing._internal import common_optimizers
from torch.testing._internal.common_modules import module_db

from tests.opinfo import module_cases, op_cases, optimizer_cases
from tests.opinfo.checks import DEVICE
from tests.opinfo.comparison import Copier
from torch_dipu._conform import hard_calls
from torch_dipu._conform.exact import REFUSALS
from torch_dipu._conform.layouts import LAYOUTS
from torch_dipu._conform.trees import gradients, map_leaves

DTYPES = (torch.float16, torch.bfloat16, torch.float32)
VARIED_SAMPLES = 3  # Of each op, these are also tried with gaps and with other numbers.
# Kernels can write out of bounds, or loop for ages, if these numbers are changed.
FIXED_NUMBERS = ("interpolate", "upsample", "fractional", "arange", "bessel", "polynomial")
# With a scale of 1e5, the float32 logsumexp that its backward is given says nothing in float64.
FIXED_NUMBERS += ("attention",)


def _with_gaps(leaf):
    if not torch.is_tensor(leaf) or not leaf.is_floating_point() or leaf.layout != torch.strided:
        return leaf
    return LAYOUTS["with gaps"](leaf.detach()).requires_grad_(leaf.requires_grad)


def _with_another_number(leaf):
    return random.choice(hard_calls.NUMBERS) if isinstance(leaf, float) else leaf


def _run_sample(op, sample, vary=lambda leaf: leaf):
    call = op_cases.call_of(op, sample)
    args, kwargs = map_leaves(vary, Copier(DEVICE, True)((call.args, call.kwargs)))
    # The other suites check which calls raise.
    with contextlib.suppress(*REFUSALS, AssertionError):
        gradients(sample.output_process_fn_grad(op.op(*args, **kwargs)), (args, kwargs))


def check_op(op, dtype, options, checker):
    has_gradients = dtype in op.supported_backward_dtypes(DEVICE) and op.supports_autograd
    samples = op_cases.samples_of(op, dtype, has_gradients, **options)
    for index, sample in enumerate(samples):
        checker.judge(index, partial(_run_sample, op, sample))
    for index in random.sample(range(len(samples)), min(VARIED_SAMPLES, len(samples))):
        run = partial(_run_sample, op, samples[index])
        checker.judge(f"{index} with gaps", partial(run, _with_gaps))
        if not any(part in op.name for part in FIXED_NUMBERS):
            checker.judge(f"{index} with other numbers", partial(run, _with_another_number))
    checker.result.may_be_empty = True  # Some are views, or draw.


def check_module(info, dtype, checker):
    def run(module, forward):
        args, kwargs = Copier(DEVICE, True)((forward.args, forward.kwargs))
        with contextlib.suppress(*REFUSALS):
            module_cases.run_module(module, DEVICE, args, kwargs, True)

    for name, module, forward in module_cases.samples_of(info, dtype):
        checker.judge(name, partial(run, module, forward))
    checker.result.may_be_empty = True


def check_optimizer(info, dtype, checker):
    def train(variant):
        weights, targets = ([torch.randn(5, 13, dtype=dtype).cuda()] for _ in "wt")
        with contextlib.suppress(*REFUSALS):
            optimizer_cases.train(info, copy.deepcopy(variant.kwargs), weights, targets)

    variants = common_optimizers._get_optim_inputs_including_global_cliquey_kwargs
    for variant in variants(DEVICE, dtype, info):
        checker.judge(variant.desc, partial(train, variant))


def check_hard_call(run, name, dtype, values, checker):
    for value in values:
        checker.judge(value, partial(run, name, dtype, value))
    checker.judge(f"{values[1]} with gaps", partial(run, name, dtype, values[1], has_gaps=True))


def cases():
    """Yields (suite, name, dtype, check)."""
    for op in database.op_db:
        for dtype in (op.supported_dtypes("cpu") | op.supported_dtypes(DEVICE)) & {
            *DTYPES,
            torch.complex32,
        }:
            yield "precision_op", op.full_name, dtype, partial(check_op, op, dtype, {})
    for dtype in DTYPES:
        for kind in op_cases.FOREACH_DATABASES:
            for op in getattr(database, f"foreach_{kind}_op_db"):
                check = partial(check_op, op, dtype, {"num_input_tensors": [3]})
                yield "precision_foreach", op.full_name, dtype, check
        for info in module_db:
            yield "precision_module", info.name, dtype, partial(check_module, info, dtype)
        for info in common_optimizers.optim_db:
            yield "precision_optimizer", info.name, dtype, partial(check_optimizer, info, dtype)
        for suite, names, run, values in [
            ("precision_sums", hard_calls.LONG_SUMS, hard_calls.long_sum, hard_calls.TERMS),
            (
                "precision_numbers",
                hard_calls.WITH_NUMBERS,
                hard_calls.with_number,
                hard_calls.NUMBERS,
            ),
        ]:
            for name in names:
                yield suite, name, dtype, partial(check_hard_call, run, name, dtype, values)
