import json
import os
import re
import sys
from pathlib import Path

import numpy
import pytest
import torch
import torch.nn.functional as F

from op_tools import OpCapture, apply_feature, run_op_from_data
from op_tools.op_runner import OpAccyChecker, OpRunner, OpRunnerHook, SyncExecuteTimer
from tests.op_tools.support import RESULTS, Fault, captures, found, values
from tests.support.processes import ROOT, python

aten = torch.ops.aten


def scaled(x, factor=2):
    return x * factor


def save_like_ditorch(folder, name, **files):
    Path(folder).mkdir(parents=True)
    for file, args in files.items():
        content = {"name": name, "args": args, "kwargs": {}, "identifier": f"1/now/{file}"}
        torch.save(content, Path(folder, f"{file}.pth"))
    return Path(folder)


@pytest.fixture
def replay(monkeypatch, capsys):
    """Runs the command line in this process, and gives its status and all that it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["run_op_from_data.py", *map(str, arguments)])
        monkeypatch.setattr(sys, "path", list(sys.path))
        capsys.readouterr()
        try:
            status = run_op_from_data.main()
        except SystemExit as refusal:
            status = refusal.code
        return status, "".join(capsys.readouterr())

    return run


def test_files_have_ditorchs_layout(capsys):
    x = values(3, 4, requires_grad=True)
    with OpCapture():
        y = torch.add(x, 1, alpha=2)
    y.backward(torch.full_like(y, 3))
    (folder,) = captures("torch.add")
    assert folder.parts[-3] == str(os.getpid())
    assert re.fullmatch(r"\d{4}(-\d\d){5}", folder.name)
    names = ("input", "output", "grad_inputs", "grad_outputs")
    assert set(os.listdir(folder)) == {f"{n}.pth{end}" for n in names for end in ("", ".json")}
    assert f"{folder / 'input.pth'} saved\n" in capsys.readouterr().out

    saved = {name: torch.load(folder / f"{name}.pth") for name in names}
    assert saved["input"]["name"] == "torch.add"
    assert saved["input"]["kwargs"] == {"alpha": 2}
    assert saved["input"]["identifier"] == f"{folder.parent.name}/{folder.name}/input"
    torch.testing.assert_close(
        [saved[name]["args"] for name in names], [(x, 1), (y,), (x.grad,), (x.grad,)]
    )
    tensor = {
        "device": "cuda:0",
        "dtype": "float32",
        "numel": 12,
        "shape": "(3, 4)",
        "stride": [4, 1],
        "requires_grad": True,
        "layout": "torch.strided",
        "data_ptr": x.data_ptr(),
    }
    description = {"args": [tensor, "1"], "kwargs": {"alpha": "2"}, "op": "torch.add"}
    assert (folder / "input.pth.json").read_text() == json.dumps(description, indent=4)


def test_input_is_saved_before_an_op_that_fails():
    x = values(2, 3)
    with OpCapture(), pytest.raises(RuntimeError, match="cannot be multiplied"):
        torch.mm(x, x)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        OpRunner(captures()[0]).run_forward()


def test_view_is_saved_without_its_base_and_replayed_with_its_strides():
    column = values(64, 1024)[:, 3]
    with OpCapture():
        torch.neg(column)
    assert (captures()[0] / "input.pth").stat().st_size < 4096
    runner = OpRunner(captures()[0])
    runner.run_forward()
    assert runner.args[0].stride() == (1024,)


def test_limits_on_calls_and_bytes(capsys):
    x = values(4096)
    with OpCapture(max_capture_calls=2):
        for _ in range(4):
            torch.neg(x), torch.abs(x)
    assert len(captures("torch.neg")) == len(captures("torch.abs")) == 2
    with OpCapture(max_capture_bytes="200KiB"):
        for _ in range(8):
            torch.exp(x)
    assert 0 < len(captures("torch.exp")) < 8
    assert sum(path.stat().st_size for path in RESULTS.rglob("*.pth*")) <= 200 * 1024
    assert capsys.readouterr().out.count("would pass OP_CAPTURE_MAX_BYTES") == 1


def under_autocast(x):
    with torch.autocast("cuda", torch.bfloat16):
        return F.linear(x, x)


@pytest.mark.parametrize(
    "call",
    [
        under_autocast,
        lambda x: F.linear(x[None], x, bias=x[0]),
        lambda x: F.cross_entropy(x, torch.arange(4, device="cuda"), reduction="sum"),
        lambda x: F.dropout(x) * 0,
        lambda x: x[..., 1:, None][torch.tensor([0, 2])],
        lambda x: x[numpy.array([1, 2])] * numpy.float32(2),
        lambda x: x.clone().mul_(3).relu_(),
        lambda x: x.max(dim=1).values,
        lambda x: x.chunk(2)[1],
        lambda x: x[None, None].contiguous(memory_format=torch.channels_last).double().cpu(),
        lambda x: x.to(torch.float8_e5m2).float(),
        lambda x: x.to_sparse().to_dense(),
        lambda x: x * torch.tensor(2.0) + 1,
        lambda x: 1 / (2 - x) ** 2,
        lambda x: torch.linalg.vector_norm(torch.fft.fft(x)),
        lambda x: torch.ops.aten.sin.default(x),
    ],
)
def test_capture_replays_with_the_saved_results_every_time(call):
    x = values(4, 4, requires_grad=True)
    with OpCapture(quiet=True):
        call(x).sum().backward()
    assert len(captures()) > 1
    for folder in captures():
        runner = OpRunner(folder)
        for _ in range(2):
            runner.run_forward()
            assert (runner.run_backward() is not None) == (folder / "grad_outputs.pth").exists()
            assert runner.differences() == []


def test_replay_leaves_cpu_arguments_on_the_cpu():
    x = values(3)
    with OpCapture():
        x[torch.tensor([1])]
    runner = OpRunner(captures()[0], device="cuda:1")
    runner.run_forward()
    assert [str(tensor.device) for tensor in runner.args] == ["cuda:1", "cpu"]


def test_hooks_run_around_each_phase():
    with OpCapture():
        y = torch.tanh(values(3, requires_grad=True))
    y.sum().backward()
    events = []
    phases = ["before_forward", "after_forward", "before_backward", "after_backward"]
    recorder = type(
        "Recorder", (OpRunnerHook,), {p: lambda _, p=p: events.append(p) for p in phases}
    )
    runner, timer, checker = (
        OpRunner(captures("torch.tanh")[0]),
        SyncExecuteTimer(),
        OpAccyChecker(),
    )
    for hook in (recorder(), timer, checker):
        runner.add_hook(hook)
    with Fault(aten.tanh_backward):
        runner.run_forward()
        runner.run_backward()
    assert events == phases
    assert [(op.name, op.backward_calls) for op in timer.results.ops] == [("torch.tanh", 1)]
    assert found(checker) == [("torch.tanh", "backward")]
    assert runner.differences()[0].startswith("grad[0] is off by up to 1")


def test_capture_in_ditorchs_layout_opens():
    x, weight = values(2, 3, requires_grad=True), torch.nn.Parameter(values(4, 3))
    y = F.linear(x, weight)
    folder = save_like_ditorch(
        "old",
        "torch.nn.functional.linear",
        input=(x, weight, None),
        output=(y,),
        grad_outputs=(torch.ones_like(y),),
        grad_inputs=(None, x.detach(), weight.detach().t()),
    )
    runner = OpRunner(str(folder))
    torch.testing.assert_close(runner.run_forward(), y)
    torch.testing.assert_close(runner.run_backward(), torch.autograd.grad(y.sum(), (x, weight)))
    assert runner.differences() == []


@pytest.mark.slow
def test_command_replays_in_another_process():
    x = values(4, 4, requires_grad=True)
    with OpCapture():
        F.gelu(F.linear(x, x)).sum().backward()
    script = ROOT / "op_tools" / "run_op_from_data.py"
    flags = ["--run_times", 3, "--acc_check", "--sync_time_measure"]
    text = python(script, RESULTS, *flags, DIPU_VENDOR="sim").stdout
    assert "Captures: 3. Differ from the saved run: 0. Failed: 0." in text
    assert "autocompare: 9 calls of 3 ops, findings: 0" in text
    assert "measure_op_time: 9 calls of 3 ops" in text


def test_command_takes_a_captures_file_for_its_folder(replay):
    x = values(3)
    with OpCapture():
        x.neg(), x.abs()
    status, text = replay(captures()[0] / "input.pth", "--run_times", 1)
    assert status == 0 and "Captures: 1. Differ from the saved run: 0." in text


def test_command_status_tells_differences_from_failures(replay):
    with OpCapture():
        y = torch.tanh(values(3, requires_grad=True))
    y.sum().backward()
    runs = []
    with Fault(aten.tanh, lambda *_: runs.append(1)):
        assert replay(RESULTS)[0] == 0
    assert len(runs) == 100
    with Fault(aten.tanh_backward):
        assert replay(RESULTS, "--only_run_forward")[0] == 0
        status, text = replay(RESULTS, "--run_times", 1)
    assert status == 3 and "differs from the saved run: grad[0]" in text
    (RESULTS / "input.pth").write_bytes((captures()[0] / "input.pth").read_bytes()[:100])
    status, text = replay(RESULTS, "--run_times", 1)
    assert status == 1 and "is damaged" in text and ": replayed" in text
    status, text = replay("nowhere")
    assert status == 2 and "no input.pth in or below the folder nowhere" in text


def test_own_function_replays_only_when_its_module_is_named():
    with apply_feature(f"{__name__}.scaled", "op_capture"):
        scaled(values(2), factor=3)
    with pytest.raises(ValueError, match="name its module"):
        OpRunner(captures()[0])
    result = OpRunner(captures()[0], modules=[__name__]).run_forward()
    assert torch.equal(result, values(2) * 3)


@pytest.mark.parametrize(
    "name",
    [
        "os.mkdir",
        "builtins.print",
        "torch.os.mkdir",
        "torch.save",
        "torch.load",
        "torch.from_file",
        "torch.compile",
        "torch.manual_seed",
        "torch.hub.list",
        "torch.ops.load_library",
        "torch.ops.aten.save",
        "torch.Tensor.__class__",
        "torch.Tensor.__reduce_ex__",
        "torch.nn.functional.importlib.import_module",
        f"{__name__}.os.mkdir",
        f"{__name__}.python",
        "torch.add()",
        "",
    ],
)
def test_name_that_is_no_op_is_refused(name):
    folder = save_like_ditorch("capture", name, input=("made",))
    with pytest.raises(ValueError, match="not one of PyTorch's ops"):
        OpRunner(folder, modules=[__name__])


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize("file", ["input", "output", "grad_outputs"])
def test_loading_runs_no_code(file):
    folder = save_like_ditorch("capture", "torch.neg", **{"input": (1,), file: (MakesFolder(),)})
    with pytest.raises(ValueError, match="mkdir, and replay runs no code"):
        OpRunner(folder)
    assert not os.path.exists("made")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([1], "not a capture"),
        ({"name": "torch.neg", "args": (), "kwargs": {}, "version": 2}, "version 2"),
        ({"name": "torch.neg", "args": (), "kwargs": {}, "strides": 5}, "damaged"),
        ({"name": "torch.neg", "args": (torch.Tensor,), "kwargs": {}}, "a function or a class"),
    ],
)
def test_file_that_cannot_be_used_is_explained(content, message):
    torch.save(content, "input.pth")
    with pytest.raises(ValueError, match=message):
        OpRunner(".")
