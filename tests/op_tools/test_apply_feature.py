from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

import op_tools
from op_tools import apply_feature
from tests.op_tools import layers
from tests.op_tools.support import Fault, found, handled, values

FEATURES = [
    "op_capture",
    "autocompare",
    "cast_dtype",
    "fallback",
    "dump_op_args",
    "overflow_check",
    "measure_op_time",
]


@pytest.mark.parametrize("feature", FEATURES)
def test_feature_needs_no_context_reaches_every_thread_and_is_undone(feature):
    x, original = values(2, dtype=torch.float16), torch.neg
    applied = apply_feature("torch.neg", feature)
    imported = torch.neg
    with ThreadPoolExecutor(1) as pool:
        results = [torch.neg(x), pool.submit(torch.neg, x).result()]
    torch.abs(x), torch.neg(x.cpu())
    applied.undo()
    results += [torch.neg(x), imported(x)]
    assert torch.neg is original
    assert handled(applied) == {"torch.neg": 2}
    assert op_tools.results()[feature].calls == 2
    assert all(torch.equal(result, -x) for result in results)


def test_methods_are_bound_and_put_back():
    x, before = values(2), dict(vars(torch.Tensor))
    with apply_feature([torch.Tensor.add_, "torch.Tensor.norm", F.relu], "fallback") as applied:
        assert x.add_(1) is x
        x.norm(), torch.nn.ReLU()(x)
    assert torch.equal(x, values(2) + 1)
    assert set(handled(applied)) == {
        "torch.Tensor.add_",
        "torch.Tensor.norm",
        "torch.nn.functional.relu",
    }
    assert vars(torch.Tensor) == before


def test_inplace_flag_is_seen_by_position():
    x = values(4, requires_grad=True)
    with Fault(torch.ops.aten.leaky_relu_), apply_feature(F.leaky_relu, "autocompare") as applied:
        torch.nn.LeakyReLU(inplace=True)(x.clone())
    assert found(applied) == [("torch.nn.functional.leaky_relu", "forward")]


def test_condition_and_lists_choose_the_calls(monkeypatch):
    monkeypatch.setenv("OP_OBSERVE_DISABLE_LIST", "torch.sub")
    x = values(2)

    def condition(x, other, alpha=1):
        return alpha > 1 and x.abs().sum() > 0

    with apply_feature(("torch.add", "torch.sub"), "dump_op_args", condition) as applied:
        torch.add(x, x), torch.add(x, x, alpha=2), torch.sub(x, x, alpha=2)
    assert handled(applied) == {"torch.add": 1}


def test_second_feature_replaces_the_first_with_a_notice(capsys):
    x, original = values(2), torch.neg
    with apply_feature("torch.neg", "dump_op_args") as first:
        with apply_feature(torch.neg, "overflow_check") as second:
            torch.neg(x)
    assert (first.results.calls, second.results.calls) == (0, 1)
    assert "overflow_check replaces dump_op_args on torch.neg" in capsys.readouterr().out
    assert torch.neg is original


@pytest.mark.parametrize("name", ["torch.tanh", "torch.nn.functional.softplus"])
def test_feature_combines_with_a_context_and_each_sees_the_call_once(name):
    x = values(2)
    with Fault(torch.ops.aten.tanh), Fault(torch.ops.aten.softplus):
        with apply_feature(name, "fallback") as applied, op_tools.OpAutoCompare() as tool:
            torch.tanh(x), F.softplus(x)
    assert handled(applied) == {name: 1}
    assert list(handled(tool).values()) == [1, 1]
    assert len(found(tool)) == 1 and found(tool)[0][0] != name


def test_module_stands_for_its_own_functions():
    x = values(2)
    with apply_feature([layers, layers.Scale, F], "dump_op_args") as applied:
        layers.twice(x), layers.Scale().apply(x), layers.Scale().halve(x), F.gelu(x)
        assert layers.join.__module__ == "posixpath" and not hasattr(layers.join, "__wrapped__")
    assert set(handled(applied)) == {
        "tests.op_tools.layers.twice",
        "tests.op_tools.layers.Scale.apply",
        "tests.op_tools.layers.Scale.halve",
        "torch.nn.functional.gelu",
    }


def test_own_function_is_compared_as_a_whole():
    x = values(2, requires_grad=True)
    with (
        Fault(torch.ops.aten.mul),
        apply_feature("tests.op_tools.layers.twice", "autocompare") as applied,
    ):
        layers.twice(x).sum().backward()
    assert found(applied) == [
        ("tests.op_tools.layers.twice", "forward"),
        ("tests.op_tools.layers.twice", "backward"),
    ]


@pytest.mark.parametrize(
    ("ops", "feature", "error", "message"),
    [
        ("torch.neg", "speed_up", AssertionError, "no tool 'speed_up'.*op_capture"),
        (["torch.neg", "torch.nope"], "fallback", ValueError, "cannot find 'torch.nope'"),
        (["torch.neg", 3], "fallback", TypeError, "takes functions"),
        (lambda x: x, "fallback", ValueError, "cannot be replaced"),
        ("torch.Tensor.size", "fallback", ValueError, "computes nothing"),
    ],
)
def test_misuse_is_explained_and_replaces_nothing(ops, feature, error, message):
    original = torch.neg
    with pytest.raises(error, match=message):
        apply_feature(ops, feature)
    assert torch.neg is original


@pytest.mark.parametrize(
    "ops",
    [
        [torch.mm, torch.einsum, torch.conv2d],
        ["torch.spmm", "torch.functional.einsum", "torch.nn.functional.conv2d"],
    ],
)
def test_function_or_its_reported_name_covers_the_spelling_that_programs_use(ops):
    x, before = values(2, 2), (torch.mm, torch.einsum, torch.conv2d)
    with apply_feature(ops, "observe") as applied:
        torch.mm(x, x), torch.einsum("ii", x), torch.conv2d(x[None], x[None, None])
    assert list(handled(applied).values()) == [1, 1, 1]
    assert (torch.mm, torch.einsum, torch.conv2d) == before


def bump_and_sum(part, whole):
    part.add_(1)
    return whole.sum()


@pytest.mark.parametrize("feature", ["fallback", "cast_dtype", "autocompare"])
@pytest.mark.parametrize(
    ("name", "program", "expected", "overlaps"),
    [
        ("torch._foreach_add_", lambda x: torch._foreach_add_([x[:2], x[1:]], 1), [1, 2, 1], True),
        ("torch._foreach_add_", lambda x: torch._foreach_add_([x[:2], x[2:]], 1), [1, 1, 1], False),
        (f"{__name__}.bump_and_sum", lambda x: bump_and_sum(x[:2], x), 2, True),
        (f"{__name__}.bump_and_sum", lambda x: bump_and_sum(x[:2], x[2:]), 0, False),
    ],
)
def test_write_shows_through_an_overlapping_argument(
    feature, name, program, expected, overlaps, capsys
):
    x = torch.zeros(3, dtype=torch.float16, device="cuda")
    with apply_feature(name, feature) as applied:
        result = program(x)
    assert (result if isinstance(result, torch.Tensor) else x).tolist() == expected
    assert found(applied) == []
    assert ("writes to memory that" in capsys.readouterr().out) == overlaps
