"""Each tool on the ops of PyTorch's OpInfo database: as functions, in place and with `out`."""

import contextlib
import itertools
import warnings

import pytest
import torch
from torch.testing._internal.common_methods_invocations import foreach_binary_op_db, op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import op_tools
from op_tools.op_runner import OpRunner
from tests.op_tools.conftest import fresh_tools  # noqa: F401

SAMPLES = 3
EXACT = {"rtol": 0, "atol": 0}
SKIPPED = {
    "it is a property or takes no tensor, so no tool handles it": "T H mT mH broadcast_shapes",
    "its samples resize a tensor that requires grad": "addbmm addr",
    "its samples have running statistics that require grad": (
        "native_batch_norm _native_batch_norm_legit _batch_norm_with_update"
    ),
    "its scales cannot be cast": "torch._scaled_mm torch._scaled_mm_v2",
}


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def copied(tree):
    return tree_map_only(torch.Tensor, lambda x: x.clone(), tree)


def outcome(function, args, kwargs, tool=None):
    """The results, the arguments afterwards, the gradients, and which results are aliases."""
    torch.manual_seed(0)
    inputs = [x for x in tensors((args, kwargs)) if x.requires_grad and x.is_leaf]
    args, kwargs = copied((args, kwargs))
    with tool or contextlib.nullcontext():
        result = function(*args, **kwargs)
    ends = [x for x in tensors(result) if x.requires_grad and x.layout == torch.strided]
    gradients = []
    if ends and inputs:
        incoming = [torch.ones_like(x) for x in ends]
        gradients = torch.autograd.grad(ends, inputs, incoming, allow_unused=True)
    given = tensors((args, kwargs))
    aliases = [
        [x.layout == y.layout == torch.strided and torch._C._is_alias_of(x, y) for y in given]
        for x in tensors(result)
    ]
    return tensors(result), given, gradients, aliases


def calls_of(op):
    differentiable = op.supports_autograd and op.supports_dtype(torch.float32, "cpu")
    dtype = torch.float32 if op.supports_dtype(torch.float32, "cpu") else torch.int64
    samples = list(op.sample_inputs("cuda", dtype, requires_grad=differentiable))
    for sample in itertools.islice(samples, 0, None, max(1, len(samples) // SAMPLES)):
        args, kwargs = (sample.input, *sample.args), sample.kwargs
        yield op.op, args, kwargs
        if op.inplace_variant:
            yield op.inplace_variant, args, kwargs
        if op.supports_out:
            args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
            out = tree_map_only(torch.Tensor, lambda x: x.new_empty(0), op.op(*args, **kwargs))
            yield op.op, args, kwargs | {"out": out}


def runnable_calls(op):
    found = []
    with contextlib.suppress(Exception):
        for call in calls_of(op):
            with contextlib.suppress(Exception):
                found.append((call, outcome(*call)))
    return found


@pytest.mark.parametrize("op", [*op_db, *foreach_binary_op_db], ids=lambda op: op.full_name)
def test_tools_change_nothing_and_find_nothing(op, tmp_path, monkeypatch):
    warnings.simplefilter("ignore")
    monkeypatch.setenv("OP_TOOLS_QUIET", "1")
    monkeypatch.setenv("OP_DTYPE_CAST_DICT", "float32->float64")
    if op.has_nondeterministic_output:
        pytest.skip("its results are uninitialised")
    for reason, names in SKIPPED.items():
        if op.name in names.split():
            pytest.skip(reason)
    calls = runnable_calls(op)
    if not calls:
        pytest.skip("none of its samples runs on the device with no tool")

    for call, expected in calls:
        actual = outcome(*call, op_tools.OpDtypeCast())
        assert actual[3] == expected[3]
        assert [x.dtype for x in actual[0]] == [x.dtype for x in expected[0]]
    monkeypatch.delenv("OP_DTYPE_CAST_DICT")
    monkeypatch.setenv("AUTOCOMPARE_ERROR_TOLERANCE", "2e-4,2e-4")

    for call, expected in calls:
        actual = outcome(*call, op_tools.OpFallback())
        torch.testing.assert_close(actual, expected, equal_nan=True, rtol=1e-4, atol=1e-4)
        for tool in (
            op_tools.OpAutoCompare(quiet=False),
            op_tools.OpOverflowCheck(quiet=False),
            op_tools.OpTimeMeasure(),
            op_tools.OpCapture(),
        ):
            torch.testing.assert_close(outcome(*call, tool), expected, equal_nan=True, **EXACT)
    compared = op_tools.results()["autocompare"]
    assert compared.calls or op_tools.results()["op_capture"].calls
    assert not compared.findings
    assert not [result.name for result in compared.ops if result.unchecked]

    for path in tmp_path.rglob("input.pth"):
        if torch.load(path, weights_only=False)["lost"]:  # Such as a function among the arguments.
            continue
        runner = OpRunner(path.parent)
        runner.run_forward()
        runner.run_backward()
        assert not runner.differences()
