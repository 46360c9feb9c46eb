import math

import pytest
import torch
import torch.nn.functional as F

import op_tools
from op_tools import BadOpError, OpOverflowCheck
from tests.op_tools.support import RESULTS, found, table_rows, values


def test_table_has_ditorchs_rows_and_figures(capsys):
    x = torch.tensor([3.0, -4.0], device="cuda", requires_grad=True)
    with OpOverflowCheck():
        y = torch.mul(x, math.inf)
    y.backward(torch.ones_like(y))
    rows = {row[0]: row[1:] for row in table_rows(capsys.readouterr().out) if len(row) == 7}
    assert rows.pop("name") == ["inf_or_nan", "min", "max", "mean", "std", "norm"]
    assert rows["torch.mul input[0]"] == ["False", "-4", "3", "-0.5", "4.94975", "5"]
    assert rows["torch.mul input[1]"] == ["True", "", "", "", "", ""]
    assert {name.split()[1]: cells[0] for name, cells in rows.items()} == {
        "input[0]": "False",
        "input[1]": "True",
        "output[0]": "True",
        "grad_inputs[0]": "True",
        "grad_outputs[0]": "False",
    }
    op_tools.reset()
    assert not RESULTS.exists()


@pytest.mark.parametrize("quiet", [False, True])
@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64]
)
def test_op_that_began_it_comes_first(dtype, quiet):
    x = torch.full((2, 3), torch.finfo(dtype).max, dtype=dtype, device="cuda")
    with OpOverflowCheck(quiet=quiet) as tool:
        y = x.neg().mul(2).add(1)
        (y - y).neg().neg()
    assert [op.name for op in tool.results.ops][:2] == ["torch.Tensor.mul", "torch.Tensor.sub"]
    assert "in output, from finite inputs" in tool.results.findings[0].message


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.div_(0),
        lambda x: torch.div(input=x, other=0),
        lambda x: torch.div(x, 0, out=x),
        lambda x: torch._foreach_div_([x], 0),
        lambda x: x.mul(1e30).half(),
        lambda x: x.to_sparse() * 1e38 * 1e38,
    ],
)
def test_overflow_is_seen_wherever_it_is_written(call):
    x = values(4)
    with OpOverflowCheck(quiet=True) as tool:
        call(x)
    assert len(found(tool)) == 1


@pytest.mark.parametrize("quiet", [False, True])
def test_masks_empty_tensors_and_unwritten_memory_are_no_findings(quiet):
    x, junk = values(3, 3, requires_grad=True), torch.full((4,), math.nan, device="cuda")
    with OpOverflowCheck(quiet=quiet) as tool:
        mask = torch.full((3, 3), -math.inf, device="cuda").triu(1)
        scores = (x + mask).masked_fill(mask < 0, -math.inf)
        F.softmax(scores, dim=1).sum().backward()
        x[:0].exp(), x.long().sum(), x.sum().item()
        junk[:2].zero_()
        junk[2] = 1
        torch.ones(4, out=junk)
    assert tool.results.calls > 10
    assert not found(tool)


def test_overflow_in_the_backward_is_blamed_on_its_forward_op():
    x = torch.zeros(2, 2, device="cuda", requires_grad=True)
    with OpOverflowCheck(quiet=True) as tool:
        x.neg().abs().sqrt().sum().backward()
    assert found(tool)[0] == ("torch.Tensor.sqrt", "backward")


def test_sum_of_gradients_that_overflows_is_found_at_the_op_that_gets_it():
    x = torch.zeros(2, device="cuda", dtype=torch.float16, requires_grad=True)
    with OpOverflowCheck(quiet=True) as tool:
        y = x.neg()
        (y * 60000 + y * 60000).sum().backward()
    assert found(tool) == [("torch.Tensor.neg", "backward")]


def test_quiet_mode_prints_each_ops_first_finding_only(capsys):
    x = values(2)
    with OpOverflowCheck(quiet=True) as tool:
        for _ in range(3):
            x / 0
    assert tool.results.finding_count == 3
    assert capsys.readouterr().out.count("torch.Tensor.div") == 1


def test_stop_raises_at_the_first_bad_value(monkeypatch):
    monkeypatch.setenv("OP_TOOLS_STOP_ON_FINDING", "1")
    x = values(2)
    with (
        pytest.raises(BadOpError, match=r"(?s)Tensor\.log.*test_overflow_check\.py:\d+.*\.log\(\)"),
        OpOverflowCheck(),
    ):
        x.abs().neg().log().zero_()
