"""What all tools share: which calls they see, under which names, on which threads."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.overrides import _get_current_function_mode_stack

import op_tools
from tests.op_tools.support import RESULTS, TOOLS, Fault, found, handled, table_rows, values


@pytest.mark.parametrize("kind", TOOLS)
def test_tool_is_a_reusable_context_with_start_stop_and_end(kind):
    x, tool = values(2), kind()
    with tool as entered:
        torch.neg(x)
    for stop in (tool.stop, tool.end):
        tool.start()
        torch.neg(x)
        stop()
    torch.neg(x)
    assert entered is tool
    assert handled(tool) == {"torch.neg": 3}
    assert not _get_current_function_mode_stack()
    with pytest.raises(RuntimeError, match="not running on this thread"):
        tool.stop()


def test_names_follow_the_spelling_and_only_the_outermost_call_is_seen():
    x = values(2, 2)
    with op_tools.OpObserve() as tool:
        torch.add(x, x), x + x, x.add(x), x.add_(1), x[0], F.linear(x, x), F.normalize(x)
        torch.ops.aten.neg.default(x), F.hardswish(x), torch.dsmm(x, x), torch.mm(x, x)
    assert handled(tool) == {
        "torch.add": 1,
        "torch.Tensor.add": 2,
        "torch.Tensor.add_": 1,
        "torch.Tensor.__getitem__": 1,
        "torch.nn.functional.linear": 1,
        "torch.nn.functional.normalize": 1,
        "aten.neg.default": 1,
        "torch.nn.functional.hardswish": 1,
        "torch.spmm": 2,
    }


def test_bookkeeping_and_calls_without_the_device_are_never_handled():
    x, on_cpu = values(1, 1, requires_grad=True), torch.ones(2)
    with op_tools.OpObserve() as tool:
        x.shape, x.device, x.grad, x.T, x.data_ptr(), x.numel(), x.size(), x.dim(), x.type()
        x.requires_grad_(), repr(x), f"{x}", x.backward()
        on_cpu + 1, torch.ones(2), torch.ones(2, device="cpu"), torch.ones(2, device="meta") + 1
    assert handled(tool) == {}


@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.neg(input=x),
        lambda x: torch.cat([x, x]),
        lambda x: torch.cat(tensors=(x, x)),
        lambda x: torch.ones(2, device="cuda"),
        lambda x: torch.ones(2, device=1),
        lambda x: torch.ones(2).to("cuda:1"),
        lambda x: torch.ones(2).to(torch.device("cuda")),
    ],
)
@pytest.mark.parametrize("kind", [op_tools.OpObserve, op_tools.OpAutoCompare, op_tools.OpFallback])
def test_device_is_found_wherever_a_call_gives_it(call, kind):
    x = values(2)
    with op_tools.OpObserve() as witness, kind() as tool:
        result = call(x)
    torch.testing.assert_close(result, call(x))
    assert witness.results.calls == 1
    assert not found(tool)


def test_observe_prints_ditorchs_lines(capsys, monkeypatch):
    monkeypatch.setenv("OP_OBSERVE_DISABLE_LIST", "torch.neg")
    x = values(3, 4)
    with op_tools.OpObserve():
        for _ in range(2):
            torch.add(x, 2)
            torch.neg(x)
    text = capsys.readouterr().out
    lines = text.splitlines()
    assert lines.count("apply OpObserveHook on torch.add") == 1
    assert lines.count("skip OpObserveHook on torch.neg") == 1
    assert lines.count("option: OP_OBSERVE_DISABLE_LIST=torch.neg") == 1
    first, second = map(int, re.findall(r"torch\.add forward_id: (\d+)", text))
    assert second == first + 1
    assert re.search(r"test_interception\.py:\d+ test_observe\w+: torch\.add\(x, 2\)", text)
    header, tensor, number, output = table_rows(text)[:4]
    assert " ".join(header) == (
        "name device dtype numel shape stride requires_grad layout data_ptr value"
    )
    described = ["cuda:0", "float32", "12", "(3, 4)", "[4, 1]", "False", "torch.strided"]
    assert tensor == ["torch.add inputs[0]", *described, str(x.data_ptr()), ""]
    assert (number[0], number[-1]) == ("torch.add inputs[1]", "2")
    assert output[0] == "torch.add outputs"
    op_tools.reset()
    assert not RESULTS.exists()


def test_print_stack_shows_the_callers(capsys, monkeypatch):
    x = values(2)
    for value in ("0", "1"):
        monkeypatch.setenv("OP_TOOLS_PRINT_STACK", value)
        with op_tools.OpObserve():
            torch.neg(x)
        assert ("pytest_pyfunc_call" in capsys.readouterr().out) == (value == "1")


@pytest.mark.parametrize("kind", TOOLS)
def test_quiet_tool_prints_nothing_for_a_clean_run(kind, capsys):
    x = values(2, 2, requires_grad=True)
    with kind(quiet=True) as tool:
        (x * x).sum().backward()
    assert tool.results.calls == 2
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("kind", TOOLS)
def test_ops_own_error_reaches_the_program_and_the_tool_goes_on(kind):
    x = values(2, 3)
    with kind() as tool:
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            torch.matmul(x, x)
        with pytest.raises(RuntimeError, match="invalid device ordinal"):
            torch.ones(1, device="cuda:9")
        torch.neg(x)
    assert handled(tool) == {"torch.matmul": 1, "torch.neg": 1}


def test_tools_do_not_see_each_others_work_and_stop_in_any_order():
    x, tools = values(2, requires_grad=True), [kind() for kind in TOOLS]
    for tool in tools:
        tool.start()
    x.exp().sum().backward()
    for tool in tools:
        tool.stop()
    for tool in tools:
        assert handled(tool) == {"torch.Tensor.exp": 1, "torch.Tensor.sum": 1}
    assert not _get_current_function_mode_stack()


@pytest.mark.parametrize("order", [1, -1])
def test_autocompare_shows_what_fallback_has_cured_whichever_starts_first(order):
    x, checker = values(2), op_tools.OpAutoCompare()
    outer, inner = [checker, op_tools.OpFallback()][::order]
    with Fault(torch.ops.aten.neg), outer, inner:
        torch.neg(x)
    assert handled(checker) == {"torch.neg": 1}
    assert not found(checker)


def test_tool_may_start_and_stop_across_other_modes():
    tool = op_tools.OpObserve()
    with torch.device("cuda"):
        tool.start()
        assert torch.ones(1).is_cuda
    x = torch.ones(1)
    tool.stop()
    assert x.is_cpu
    assert handled(tool) == {"torch.ones": 1}
    assert not _get_current_function_mode_stack()


def test_tool_may_start_and_stop_across_changes_of_the_default_device():
    torch.set_default_device("cuda")
    try:
        with op_tools.OpAutoCompare() as tool, op_tools.OpFallback():
            torch.set_default_device("cuda:1")
            x = torch.ones(2).neg()
    finally:
        torch.set_default_device(None)
    assert x.device == torch.device("cuda:1")
    assert "torch.Tensor.neg" in handled(tool) and not found(tool)
    assert not _get_current_function_mode_stack()


def test_tool_sees_only_its_own_thread_even_while_another_is_busy():
    x = values(2)
    inside, finished = threading.Event(), threading.Event()

    def hold(*_):
        inside.set()
        assert finished.wait(60)

    def held_inside_the_tools_own_work():
        with Fault(torch.ops.aten._to_copy, hold), op_tools.OpFallback() as tool:
            torch.neg(x)
        return tool

    with ThreadPoolExecutor(2) as pool, op_tools.OpObserve() as ours:
        theirs = pool.submit(held_inside_the_tools_own_work)
        assert inside.wait(60)
        pool.submit(torch.exp, x).result()
        torch.abs(x)
        finished.set()
    assert handled(ours) == {"torch.abs": 1}
    assert handled(theirs.result()) == {"torch.neg": 1}


def test_steps_are_counted_by_the_optimizer():
    x = values(2, requires_grad=True)
    optimizer, seen = torch.optim.SGD([x], lr=0.1), []
    with op_tools.OpObserve(steps="2-3") as tool:
        for _ in range(4):
            torch.neg(x)
            optimizer.step()
            seen.append(tool.results.calls)
    assert seen == [0, 1, 2, 2]


def test_cpu_calls_are_handled_on_request():
    x = torch.ones(2)
    with op_tools.OpOverflowCheck(include_cpu=True) as tool:
        x / 0
    assert found(tool) == [("torch.Tensor.div", "forward")]


@pytest.mark.parametrize("kind", TOOLS)
def test_transforms_and_inference_mode_work_under_a_tool(kind):
    x = values(3, 2)
    with kind(quiet=True):
        mapped = torch.vmap(torch.func.grad(lambda row: row.sin().sum()))(x)
        with torch.inference_mode():
            inferred = x.clone().add_(1)
        jacobian = torch.autograd.functional.jacobian(torch.sin, x[0], vectorize=True)
    torch.testing.assert_close(jacobian, x[0].cos().diag())
    torch.testing.assert_close(mapped, x.cos())
    torch.testing.assert_close(inferred, x + 1)


@pytest.mark.parametrize("kind", TOOLS)
def test_graph_is_captured_under_a_tool(kind, capsys):
    x, graph = torch.zeros(2, device="cuda"), torch.cuda.CUDAGraph()
    with kind(quiet=True) as tool:
        with torch.cuda.graph(graph):
            x.add_(1)
        graph.replay()
        x.mul_(3)
    assert x.tolist() == [3, 3]
    sees_capture = kind in (op_tools.OpObserve, op_tools.OpDtypeCast)
    assert ("torch.Tensor.add_" in handled(tool)) == sees_capture
    assert handled(tool)["torch.Tensor.mul_"] == 1
    assert ("that a CUDA graph captures" in capsys.readouterr().out) != sees_capture


def test_reset_forgets_the_process_results():
    with op_tools.OpOverflowCheck():
        values(2) / 0
    assert op_tools.exit_status() == 3
    assert op_tools.results()["overflow_check"].finding_count == 1
    op_tools.reset()
    assert (op_tools.exit_status(), op_tools.results()) == (0, {})
