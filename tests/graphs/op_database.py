"""Captures PyTorch's OpInfo samples, forward and backward, and compares replays with eager calls.

usage: python -m tests.graphs.op_database [DTYPE] [REGEX]
"""

import itertools
import re
import sys
import warnings

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils._pytree import tree_leaves, tree_map_only

import torch_dipu  # noqa: F401

SAMPLES = 3
# These seed the generator themselves, and so would hide a replay's draws.
database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


def call(op, sample):
    inputs = tree_leaves((sample.input, sample.args, sample.kwargs))
    leaves = [each for each in inputs if isinstance(each, torch.Tensor) and each.requires_grad]
    result = op.op(sample.input, *sample.args, **sample.kwargs)
    outputs = tree_leaves(sample.output_process_fn_grad(result))
    outputs = [each for each in outputs if isinstance(each, torch.Tensor) and each.requires_grad]
    ones = [torch.ones_like(each) for each in outputs]
    gradients = outputs and torch.autograd.grad(outputs, leaves, ones, allow_unused=True)
    return tree_map_only(torch.Tensor, torch.Tensor.detach, (result, gradients))


def can_capture(op, sample):
    """False where CUDA could not either. Raises if the replay differs."""
    graph = torch.cuda.CUDAGraph()
    torch.manual_seed(0)
    try:
        expected = call(op, sample)
    except Exception:  # tests/opinfo is about these.
        return True
    try:
        graph.capture_begin()
        try:
            result = call(op, sample)
        finally:
            graph.capture_end()
    except torch.AcceleratorError:
        return False
    torch.manual_seed(0)
    graph.replay()
    if not op.has_nondeterministic_output:
        for got, wanted in zip(tree_leaves(result), tree_leaves(expected), strict=True):
            if isinstance(wanted, torch.Tensor):
                torch.testing.assert_close(got, wanted, equal_nan=True)
    return True


def main(dtype_name="float32", pattern=""):
    warnings.simplefilter("ignore")
    dtype = getattr(torch, dtype_name)
    ops = [op for op in database.op_db if re.search(pattern, op.full_name)]
    ops = [op for op in ops if dtype in op.supported_dtypes("cpu")]
    refused, failed = set(), set()
    with torch.cuda.stream(torch.cuda.Stream()):
        for op in ops:
            has_gradient = dtype in op.supported_backward_dtypes("cpu")
            samples = op.sample_inputs_func(op, "cuda", dtype, has_gradient)
            for sample in itertools.islice(samples, 0, 2 * SAMPLES, 2):
                try:
                    if not can_capture(op, sample):
                        refused.add(op.full_name)
                except Exception as error:
                    if op.full_name not in failed:
                        print("FAIL", op.full_name, " ".join(str(error).split())[:300], flush=True)
                    failed.add(op.full_name)
    print("Refused:", *sorted(refused))
    print(f"{len(ops)} ops, {len(refused)} refused, {len(failed)} failed")
    return bool(failed) or not ops


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
