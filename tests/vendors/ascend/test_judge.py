"""The judge's own checks, on made-up outcomes. The judge itself needs torch_npu's wheel."""

import pytest
import torch

from tests.support.set_ups import under
from tests.vendors.ascend.controls import logged_launches
from tests.vendors.ascend.judge import marks
from tests.vendors.ascend.judge.case import Case
from tests.vendors.ascend.judge.reasons import Reason
from tests.vendors.ascend.judge.verdict import Verdict
from tests.vendors.ascend.set_ups import ASCEND

RIGHT, WRONG = [torch.tensor([1.0, 2])], [torch.tensor([1.0, 2.001])]


def tril(diagonal=1, **changes):
    tensor = {"type": 0, "format": 2, "sizes": [3, 5], "strides": [5, 1], "offset": 0}
    source, result = (tensor | {"is_written": flag} for flag in (0, 1))
    return {"op": "Tril", "arguments": [source | changes, diagonal, result]}


def outcome(*log, results=RIGHT, error=None, fallbacks=()):
    return {"log": log or [tril()], "results": results, "error": error, "fallbacks": fallbacks}


def judged(ours, theirs, *reasons):
    verdict = Verdict({"Tril"}, reasons)
    verdict.add(Case("tril", torch.tril, ()), RIGHT, ours, theirs)
    verdict.require_each_reason_used()
    return verdict


@under(ASCEND)
def test_the_log_has_each_launch_with_its_arguments():
    x = torch.ones(3, 5).cuda()
    with logged_launches() as log:
        for _ in range(2):
            x.tril(1)
        torch.cuda.synchronize()
    assert log == [tril(), tril()]


def test_the_same_calls_with_right_results_confirm_the_op():
    verdict = judged(outcome(), outcome())
    assert (verdict.problems, verdict.confirmed()) == ([], {"Tril"})


@pytest.mark.parametrize(
    "theirs",
    [outcome(results=WRONG), outcome(error="refused"), outcome(tril(), {"op": "Unmodelled"})],
)
def test_no_reason_confirms_an_op_without_right_results(theirs):
    verdict = judged(outcome(), theirs, Reason(".*", ".*", ""))
    assert (verdict.problems, verdict.confirmed()) == ([], set())


@pytest.mark.parametrize(
    ("ours", "difference"),
    [
        (outcome(tril(-1)), "Tril 1 value"),
        (outcome(tril(format=0)), "Tril 0 format"),
        (outcome(tril(strides=[1, 3])), "Tril 0 strides"),
        (outcome(tril(), tril()), "more calls: 1"),
        (outcome(fallbacks=["aten::tril"]), "dipu falls back: aten::tril"),
    ],
)
def test_a_difference_needs_its_reason(ours, difference):
    [problem] = judged(ours, outcome()).problems
    assert f"no reason for '{difference}'" in problem
    assert not judged(ours, outcome(), Reason("tril", difference, "")).problems
    [problem] = judged(outcome(), outcome(), Reason("tril", difference, "")).problems
    assert "a stale reason" in problem


def test_more_calls_are_a_fault_even_with_a_reason():
    verdict = judged(outcome(tril(), tril()), outcome(), Reason("tril", "more calls: 1", ""))
    verdict.require_no_excess()
    assert verdict.problems == ["tril: dipu makes 2 calls, and torch_npu 1"]


def test_no_reason_excuses_a_wrong_result():
    ours = outcome(tril(2), results=WRONG)
    [problem] = judged(ours, outcome(), Reason(".*", ".*", "")).problems
    assert "dipu is wrong" in problem


def test_marks_name_the_ops_that_are_not_confirmed():
    page = "| ATen | aclnn |\n|---|---|\n| a | `Add{,s}` |\n| b | `Mul` |\n| c | `Div` |\n"
    marked = marks.marked(page, {"Add", "Mul"}, 4)
    cells = [line.split("|")[3].strip() for line in marked.splitlines()]
    assert cells == ["Confirmed", "---", "All but `Adds`", "Yes", "No"]
    assert marks.marked(marked, {"Add", "Mul"}, 4) == marked
