"""PyTorch's op database with tiled arguments, against the same calls with ordinary ones."""

import re

import pytest
import torch
from torch.testing import assert_close
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.support.set_ups import SIM, under
from tests.tiled.support import DEVICE, cast

pytestmark = under(SIM.but("sim", DIPU_SIM_DELAY_US=0, DIPU_ON_FALLBACK="SILENT"))

SAMPLES = 4
# Written in Python, with views of their arguments.
VIEWERS = re.compile(
    r"stft|(pca|svd)_lowrank|linalg\.pinv\.singular|nn\.functional\."
    r"(dropout3d|gaussian_nll_loss|linear_cross_entropy|max_unpool1d|multi_head_attention_forward)"
)


def tiled(tensor):
    return cast(tensor, "FRACTAL_NZ")


def outcome(op, sample, prepare):
    """The results, the arguments afterwards, and the gradients."""

    def place(tensor):
        if tensor.layout != torch.strided or tensor.dtype != torch.float32:
            return tensor.to(DEVICE)
        leaf = prepare(tensor.detach().contiguous().to(DEVICE))
        return leaf.requires_grad_(tensor.requires_grad)

    given = (sample.input, sample.args, sample.kwargs)
    first, args, kwargs = arguments = tree_map_only(torch.Tensor, place, given)
    torch.manual_seed(0)
    results = op(first, *args, **kwargs)
    outputs = [each.abs().sum() for each in differentiable(results)]
    leaves = differentiable(arguments)
    gradients = torch.autograd.grad(outputs, leaves, allow_unused=True) if outputs else ()
    everything = tree_leaves((results, arguments, gradients))
    return [each.detach().cpu() for each in everything if isinstance(each, torch.Tensor)]


def returns_a_view(op, sample):
    first = sample.input.contiguous()
    results = tree_leaves(op(first, *sample.args, **sample.kwargs))
    return any(torch._C._is_alias_of(each, first) for each in results)


def differentiable(tree):
    tensors = (each for each in tree_leaves(tree) if isinstance(each, torch.Tensor))
    return [each for each in tensors if each.requires_grad and each.layout == torch.strided]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("op", op_db, ids=lambda op: op.full_name)
def test_op_sees_the_logical_value_or_is_refused_as_a_view(op):
    if torch.float32 not in op.dtypes or "empty" in op.name or op.name.startswith("resize"):
        pytest.skip("it has no defined float32 result")
    samples = list(op.sample_inputs("cpu", torch.float32, requires_grad=op.supports_autograd))
    compared = 0
    for sample in samples[:: len(samples) // SAMPLES + 1]:
        try:
            expected = outcome(op, sample, lambda tensor: tensor)
        except (AssertionError, RuntimeError):
            continue
        compared += 1
        try:
            actual = outcome(op, sample, tiled)
        except RuntimeError as error:
            is_refusal = "view ops do not support" in str(error)
            if not (is_refusal and (VIEWERS.match(op.full_name) or returns_a_view(op, sample))):
                raise
        else:
            assert_close(actual, expected, equal_nan=True)
    if compared == 0:
        pytest.skip("none of its samples runs with ordinary tensors")
