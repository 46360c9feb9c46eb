import math
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import op_tools
from op_tools import OpAutoCompare
from op_tools.op_runner import OpRunner
from tests.op_tools.support import RESULTS, Fault, compared, found, handled, values

aten = torch.ops.aten


def failed():
    return [row["name"].strip() for row in compared() if row["allclose"] == "False"]


def test_csv_has_ditorchs_layout_and_figures():
    x = torch.tensor([3.0, -4.0], device="cuda")
    with Fault(aten.neg), OpAutoCompare():
        result = torch.neg(x)
    assert result.tolist() == [-2, 5]
    (path,) = (RESULTS / "op_autocompare_result").iterdir()
    assert re.fullmatch(r"op_autocompare_info_pid\d+_\d{4}(-\d\d){5}\.csv", path.name)
    header, given, output, end = path.read_bytes().decode().split("\r\n")
    assert header == (
        "forward_id,name,allclose,cosine_similarity,max_abs_diff,max_relative_diff,atol,rtol,"
        "error_info"
    )
    assert given.split(",")[1:] == [
        "torch.neg input".ljust(30),
        *["True", "1.000000000", "0.000000000", "0.000000000", "0.000010000", "0.000010000"],
        "",
    ]
    _, name, allclose, cosine, absolute, relative, *_ = output.split(",")
    assert (name.strip(), allclose, absolute) == ("torch.neg output", "False", "1.000000000")
    assert float(cosine) == pytest.approx(26 / (5 * math.sqrt(29)))
    assert float(relative) == pytest.approx(1 / (2 + 1e-6))
    assert end == ""


@pytest.mark.parametrize(("error", "passes"), [(1.0, True), (1.125, False), (-1.125, False)])
def test_bound_is_atol_plus_rtol_times_the_cpus_value(error, passes, monkeypatch):
    monkeypatch.setenv("AUTOCOMPARE_ERROR_TOLERANCE", "0.5,0.125")
    x = torch.tensor([4.0], device="cuda")
    with Fault(aten.abs, lambda result, _: result.add_(error)), OpAutoCompare() as tool:
        torch.abs(x)
    assert (not found(tool)) == passes


@pytest.mark.parametrize(
    ("given", "spoil", "passes"),
    [
        ([math.nan, math.inf, 1.0], lambda y, _: y.add_(1e-6), True),
        ([math.nan, 1.0], lambda y, _: y.add_(1), False),
        ([math.inf], lambda y, _: y.neg_(), False),
        ([1.0], lambda y, _: y.fill_(math.nan), False),
        ([math.nan], lambda y, _: y.zero_(), False),
        ([], lambda y, _: y, True),
        ([2**60], lambda y, _: y.add_(1), False),
        ([1j], lambda y, _: y.neg_(), False),
        ([1.0, 2.0], lambda y, _: y.resize_(1), False),
    ],
)
def test_special_values(given, spoil, passes):
    x = torch.tensor(given, device="cuda")
    with Fault(aten.neg, spoil), OpAutoCompare() as tool:
        torch.neg(x)
    assert found(tool) == ([] if passes else [("torch.neg", "forward")])


@pytest.mark.parametrize(
    ("op", "spoil", "call", "row"),
    [
        (aten.add_, None, lambda x, y: x.add_(y), "torch.Tensor.add_ input[0]"),
        (aten.add, lambda _, x, y: y.zero_(), torch.add, "torch.add input[1]"),
        (aten.add, None, lambda x, y: torch.add(x, 1, out=y), "torch.add input[out]"),
        (
            aten.copy_,
            None,
            lambda x, y: x.__setitem__(0, y[1]),
            "torch.Tensor.__setitem__ input[0]",
        ),
        (aten.sub, None, lambda x, y: torch.sub(input=x, other=y), "torch.sub output"),
        (
            aten.sort,
            lambda r, *_: r[1].zero_(),
            lambda x, y: x.sort(),
            "torch.Tensor.sort output[1]",
        ),
    ],
)
def test_writes_and_keywords_are_compared(op, spoil, call, row):
    x, y = values(2, 3), values(2, 3, seed=1)
    with Fault(op, spoil) if spoil else Fault(op), OpAutoCompare():
        call(x, y)
    assert row in failed()


def test_clean_calls_whose_arguments_overlap_raise_no_alarm():
    x, y = values(4, 4), values(4, 4, requires_grad=True)
    with OpAutoCompare() as tool:
        x.add_(x), x[0].add_(x[1]), torch.mul(x, x, out=x)
        x[:2] = x[2:]
        z = y * y
        z[0] = z[1].exp()
        z[1:].mul_(3).relu_()
        z.sum().backward()
    assert not found(tool)
    assert not any(op.unchecked for op in tool.results.ops)


@pytest.mark.parametrize(
    "call",
    [
        F.dropout,
        F.gumbel_softmax,
        torch.rand_like,
        torch.empty_like,
        nn.init.trunc_normal_,
        nn.init.orthogonal_,
        lambda x: F.dropout2d(x[None, None]),
        lambda x: F.rrelu(x, training=True),
        lambda x: x.exponential_(),
        lambda x: x.new_empty(64),
        lambda x: torch.normal(x, 1.0),
        lambda x: torch.randperm(9, device="cuda"),
        lambda x: torch.multinomial(x.abs(), 2),
        lambda x: torch.distributions.Gamma(x.abs(), 1).sample(),
        lambda x: x.uniform_(generator=torch.Generator("cuda")),
        lambda x: F.scaled_dot_product_attention(x[None], x[None], x[None], dropout_p=0.5),
        lambda x: nn.LSTM(8, 8, 2, dropout=0.5, device="cuda")(x),
        lambda x: nn.MultiheadAttention(8, 2, dropout=0.5, device="cuda")(x, x, x),
    ],
)
def test_random_op_raises_no_alarm_and_leaves_the_generators_as_without_the_tool(call):
    def states_after():
        torch.manual_seed(0)
        call(values(8, 8))
        return torch.get_rng_state(), torch.cuda.get_rng_state()

    expected = states_after()
    with OpAutoCompare(quiet=True) as tool:
        actual = states_after()
    assert not found(tool)
    torch.testing.assert_close(actual, expected)


def test_attention_without_dropout_is_compared():
    x = values(1, 4, 8)
    with OpAutoCompare() as tool:
        F.scaled_dot_product_attention(x, x, x)
    assert tool.results.calls == 1
    assert not failed()


def test_op_that_the_cpu_lacks_is_reported_as_unchecked(capsys):
    with torch.library._scoped_library("only_device", "DEF") as library:
        library.define("twice(Tensor x) -> Tensor")
        library.impl("twice", lambda x: x * 2, "CUDA")
        x = values(2)
        with OpAutoCompare() as tool:
            result = torch.ops.only_device.twice(x)
    assert torch.equal(result, x * 2)
    assert not found(tool)
    assert "Not always checked: only_device.twice" in str(tool.results)
    assert "the CPU cannot run it" in capsys.readouterr().out


def test_backward_covers_every_input_of_a_composite():
    x, weight, bias = (values(*s, requires_grad=True) for s in ((2, 3, 4), (5, 4), (5,)))
    with OpAutoCompare() as tool:
        loss = F.linear(x, weight, bias).sum()
    with Fault(aten.mm):  # Only the inner nodes use it.
        loss.backward()
    assert found(tool) == [("torch.nn.functional.linear", "backward")]
    assert failed() == [f"torch.nn.functional.linear grad[{index}]" for index in (0, 1)]
    assert compared()[-1]["name"].strip() == "torch.nn.functional.linear grad[2]"


def test_wrong_gradient_is_blamed_on_its_op_alone():
    x = values(4, requires_grad=True)
    with Fault(aten.tanh_backward), OpAutoCompare() as tool:
        (x.sin().tanh() * x).sum().backward()
    assert found(tool) == [("torch.Tensor.tanh", "backward")]


def twice(x):
    loss = x.sin().sum()
    loss.backward(retain_graph=True)
    loss.backward()


def penalised(x):
    (gradient,) = torch.autograd.grad(F.softplus(F.linear(x, x)).sum(), x, create_graph=True)
    gradient.square().sum().backward()


def under_autocast(x):
    with torch.autocast("cuda", torch.bfloat16):
        loss = F.linear(F.linear(x, x).relu(), x).float().sum()
    loss.backward()


@pytest.mark.parametrize(
    "program",
    [
        twice,
        penalised,
        under_autocast,
        lambda x: x.chunk(2)[1].sum().backward(),
        lambda x: sum(torch.var_mean(x)).backward(),
        lambda x: x.max(dim=0).values.sum().backward(),
        lambda x: torch.autograd.grad((x @ x.exp().detach().requires_grad_()).sum(), x),
        lambda x: checkpoint(lambda y: y.sin().cos(), x, use_reentrant=False).sum().backward(),
        lambda x: checkpoint(lambda y: y.sin().cos(), x, use_reentrant=True).sum().backward(),
        lambda x: nn.LSTM(4, 4, device="cuda")(x)[0].sum().backward(),
    ],
)
def test_unusual_backward_is_checked_without_alarm(program):
    with OpAutoCompare() as tool:
        program(values(4, 4, requires_grad=True))
    assert not found(tool)
    assert any(" grad" in row["name"] for row in compared())


def test_each_backward_pass_is_checked():
    with Fault(aten.cos), OpAutoCompare() as tool:
        twice(values(2, requires_grad=True))
    assert found(tool) == [("torch.Tensor.sin", "backward")] * 2


def test_mismatch_saves_the_inputs_as_they_were_before_the_call():
    x = values(3)
    before = x.clone()
    with Fault(aten.mul_), OpAutoCompare() as tool:
        x.mul_(2)
    (folder,) = RESULTS.glob("op_capture_results/torch.Tensor.mul_/*/autocompare/*/*")
    assert folder.samefile(tool.results.findings[0].capture)
    assert torch.equal(torch.load(folder / "device/input.pth")["args"][0], before)
    assert torch.equal(torch.load(folder / "device/output.pth")["args"][0], x)
    assert torch.equal(torch.load(folder / "cpu/output.pth")["args"][0], before.cpu().double() * 2)
    runner = OpRunner(folder / "device")
    assert torch.equal(runner.run_forward(), before * 2)
    assert runner.differences()


def test_backward_mismatch_saves_both_sides_gradients():
    with Fault(aten.tanh_backward), OpAutoCompare():
        values(3, requires_grad=True).tanh().sum().backward()
    files = {str(path.relative_to(path.parents[1])) for path in RESULTS.rglob("*.pth")}
    names = ("input", "output", "grad_inputs", "grad_outputs")
    assert files == {f"{side}/{name}.pth" for side in ("device", "cpu") for name in names}


def test_summary_puts_the_worst_op_first():
    x = values(3)
    slightly = Fault(aten.neg, lambda result, _: result.add_(1e-3))
    with slightly, Fault(aten.abs), OpAutoCompare() as tool:
        x.neg(), x.neg(), x.sin(), x.abs()
    ranked = [(op.name.removeprefix("torch.Tensor."), op.findings) for op in tool.results.ops]
    assert ranked == [("abs", 1), ("neg", 2), ("sin", 0)]
    assert re.search(r"Tensor\.abs.*\n.*Tensor\.neg", str(tool.results))


@pytest.mark.parametrize(
    ("op", "phase"), [(aten.tanh, "forward"), (aten.tanh_backward, "backward")]
)
def test_stop_names_the_users_line(op, phase):
    x, layer = values(3, requires_grad=True), nn.Tanh()

    def step():
        hidden = layer(x)
        hidden.sum().backward()

    with pytest.raises(op_tools.BadOpError, match=r"step: hidden = layer\(x\)") as raised:
        with Fault(op), OpAutoCompare(stop_on_finding=True) as tool:
            step()
    assert (raised.value.finding.op, raised.value.finding.phase) == ("torch.tanh", phase)
    assert ("torch.Tensor.sum" in handled(tool)) == (phase == "backward")
    assert failed()


@pytest.mark.parametrize("foreach", [True, False])
def test_accurate_norm_of_a_large_gradient_is_no_finding(foreach):
    gradient = torch.full((1 << 21,), 0.1, device="cuda")
    with OpAutoCompare(quiet=True) as tool:
        norm = torch.nn.utils.get_total_norm([gradient], foreach=foreach)
    assert norm.item() == pytest.approx(0.1 * 2**10.5, rel=1e-6)
    assert tool.results.calls and found(tool) == []
