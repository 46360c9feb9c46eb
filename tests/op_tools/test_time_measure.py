"""The clock here advances only when a test says so."""

import ast
import contextlib
import gc
import re
import time
import types

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from op_tools import OpTimeMeasure
from tests.op_tools.support import RESULTS, Fault, table_rows, timed, values
from tests.support.set_ups import SIM, under
from tests.vendors.sim.controls import waiting_for

aten = torch.ops.aten


@pytest.fixture
def taking(monkeypatch):
    """Makes an ATen op take so many seconds."""
    now = [time.perf_counter()]
    monkeypatch.setattr(
        "op_tools._base.clock.time", types.SimpleNamespace(perf_counter=lambda: now[0])
    )
    return lambda op, seconds: Fault(op, lambda *_: now.append(now.pop() + seconds))


def seconds(tool):
    return [
        (op.name.rpartition(".")[2], round(op.forward_ms / 1000), round(op.backward_ms / 1000))
        for op in tool.results.ops
        if op.name != "aten.detach.default"  # Autograd asks this of a `Fault`.
    ]


def test_csv_has_ditorchs_layout_and_one_row_for_each_call(capsys):
    x = values(3, 4, requires_grad=True)
    with OpTimeMeasure():
        y = torch.add(x, 1, alpha=2)
        torch.argmax(y)
    y.backward(torch.ones_like(y))
    with OpTimeMeasure():
        pass
    (path,) = (RESULTS / "op_time_measure_result").iterdir()
    assert re.fullmatch(r"op_elasped_info_pid\d+_\d{4}(-\d\d){5}\.csv", path.name)
    columns = "name,forward_id,forward_elasped,backward_elasped,unit"
    assert path.read_bytes().startswith(
        f"{columns},input,output,grad_inputs,grad_outputs\r\n".encode()
    )
    add, argmax = sorted(timed(), key=lambda row: int(row["forward_id"]))
    assert re.fullmatch(r"(\d+\.\d{8}){2}ms", "".join(list(add.values())[2:5]))
    described = {
        "device": "cuda:0",
        "dtype": "float32",
        "numel": 12,
        "shape": "(3, 4)",
        "stride": [4, 1],
        "requires_grad": True,
        "layout": "torch.strided",
        "data_ptr": x.data_ptr(),
    }
    assert ast.literal_eval(add["input"]) == {"args": [described, "1"], "kwargs": {"alpha": "2"}}
    assert ast.literal_eval(add["output"]) == {"args": [described | {"data_ptr": y.data_ptr()}]}
    for cell in ("grad_inputs", "grad_outputs"):
        assert ast.literal_eval(add[cell])["args"][0]["shape"] == "(3, 4)"
        assert argmax[cell] == argmax["backward_elasped"] == "-"
    assert columns.split(",") in table_rows(capsys.readouterr().out)


def test_backward_time_is_that_of_the_whole_composite_and_the_slowest_comes_first(taking):
    x, weight = values(2, 3, 4, requires_grad=True), values(5, 4, requires_grad=True)
    with taking(aten.mm, 10), taking(aten.tanh_backward, 7), taking(aten.neg, 1):
        with OpTimeMeasure() as tool:
            F.linear(x.neg(), weight).tanh().sum().backward()
    assert seconds(tool) == [("linear", 10, 20), ("tanh", 0, 7), ("neg", 1, 1), ("sum", 0, 0)]


def test_recomputation_is_not_charged_to_the_backward_that_needs_it(taking):
    x = values(2, requires_grad=True)
    with taking(aten.exp, 5), OpTimeMeasure() as tool:
        checkpoint(lambda y: y.exp().sin(), x, use_reentrant=False).sum().backward()
    assert seconds(tool)[0] == ("exp", 10, 0)
    assert ("sin", 0, 0) in seconds(tool)


def test_garbage_collection_is_not_charged_to_the_op_that_it_interrupts(taking):
    x, slow = values(2), taking(aten.abs, 9)

    class Garbage:
        def __del__(self):
            slow.spoil()

    def collect(*_):
        cycle = [Garbage()]
        cycle.append(cycle)
        del cycle
        gc.collect()

    with slow, Fault(aten.neg, collect), OpTimeMeasure() as tool:
        x.neg(), x.abs()
    assert seconds(tool) == [("abs", 9, 0), ("neg", 0, 0)]


def test_repeated_backward_adds_to_the_totals_and_not_to_the_rows(taking):
    x = values(2, requires_grad=True)
    with taking(aten.cos, 3), OpTimeMeasure() as tool:
        loss = x.sin().sum()
        loss.backward(retain_graph=True)
        loss.backward()
    assert seconds(tool)[0] == ("sin", 0, 6)
    assert sorted(row["name"] for row in timed()) == ["torch.Tensor.sin", "torch.Tensor.sum"]


def test_flushes_keep_one_header_and_never_split_a_calls_row(monkeypatch):
    monkeypatch.setenv("OP_TOOLS_MAX_CACHE_SIZE", "2")
    x = values(2, requires_grad=True)
    with OpTimeMeasure():
        for _ in range(4):
            x.sin().cos().sum().backward()
        assert 9 <= len(timed()) <= 12
    rows = timed()
    assert len({row["forward_id"] for row in rows}) == len(rows) == 12
    assert all(float(row["backward_elasped"]) >= 0 for row in rows)


@under(SIM)
def test_time_includes_the_work_that_an_op_has_only_queued():
    source, target = torch.ones(4).pin_memory(), torch.zeros(4, device="cuda")
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()

    class Holding(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            waiting.enter_context(waiting_for(stream))
            return func(*args, **(kwargs or {}))

    with torch.cuda.stream(stream), OpTimeMeasure() as tool:
        with contextlib.ExitStack() as waiting, Holding():
            target.copy_(source, non_blocking=True)
            assert stream.query()
    assert tool.results.calls == 1
