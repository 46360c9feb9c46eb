"""Results stay where they belong, stay text, and outlast a full disk or a kill."""

import contextlib
import gc
import os
import pickle
import resource
import signal
import sys
import weakref
from pathlib import Path

import pytest
import torch

import op_tools
import torch_dipu
from op_tools.op_runner import OpRunner
from tests.op_tools.support import RESULTS, TOOLS, captures, compared, timed, values
from tests.support.set_ups import HOST


def op(x):
    return x.neg()


@contextlib.contextmanager
def op_called(name, *features):
    """Yields a function that runs an op of this name under each feature."""

    def named(x):
        return op(x)

    named.__module__, named.__qualname__ = name, "op"
    module = sys.modules[__name__]
    with contextlib.ExitStack() as stack:
        for feature in features:
            setattr(module, feature, named)
            stack.callback(delattr, module, feature)
            stack.enter_context(op_tools.apply_feature(f"{__name__}.{feature}", feature))
        yield lambda x: [getattr(module, feature)(x) for feature in features]


@pytest.mark.parametrize("name", ["../../up", "{cwd}/root", "..", "a\\b\0", "é" * 300, "\udc80"])
def test_op_name_cannot_leave_the_output_directory(name, tmp_path):
    with op_called(name.format(cwd=tmp_path), "op_capture") as run:
        run(values(2))
    assert len(captures()) == 1
    op_tools.reset()
    assert os.listdir() == ["op_tools_results"]
    assert os.listdir(RESULTS) == ["op_capture_results"]


@pytest.mark.parametrize("name", ["=1+1", "@SUM(A1)", " -2", 'a,"b"\r\nc'])
def test_op_name_stays_one_cell_of_text(name):
    with op_called(name, "autocompare", "measure_op_time") as run:
        run(values(2))
    shown = f"{name}.op" if name[0] == "a" else f"'{name}.op"
    assert [row["name"] for row in timed()] == [shown]
    assert [row["name"].rstrip() for row in compared()] == [f"{shown} input", f"{shown} output"]


@contextlib.contextmanager
def files_limited_to(size):
    """Writes past the limit fail partway, as they do on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_full_disk_gives_one_notice_and_leaves_earlier_results_whole(capsys, monkeypatch):
    monkeypatch.setenv("OP_TOOLS_QUIET", "1")
    monkeypatch.setenv("OP_TOOLS_MAX_CACHE_SIZE", "0")
    small, large = values(2), values(4096)
    with files_limited_to(4000), op_tools.OpCapture(), op_tools.OpTimeMeasure():
        torch.abs(small)
        results = [torch.neg(large) for _ in range(20)]
    assert all(torch.equal(result, -large) for result in results)
    assert capsys.readouterr().out.count("cannot write") == 1
    assert 1 < len(timed()) < 21
    assert all(row["grad_outputs"] == "-" for row in timed())
    assert [OpRunner(folder).name for folder in captures()] == ["torch.abs"]
    assert not list(RESULTS.rglob("*.partial"))


def test_output_directory_that_cannot_be_made_does_not_stop_the_run(capsys):
    Path("taken").touch()
    x = values(2)
    with op_tools.OpCapture(output_dir="taken"), op_tools.OpAutoCompare(output_dir="taken"):
        result = torch.neg(x)
    assert torch.equal(result, -x)
    assert "cannot write" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("module", "public"),
    [
        *(("op_tools._results", getattr(op_tools, n)) for n in ("Finding", "OpResult", "Results")),
        ("torch_dipu._fallbacks", torch_dipu.FallbackReport),
    ],
)
def test_classes_stay_where_users_pickles_name_them(module, public):
    assert pickle.loads(f"c{module}\n{public.__name__}\n.".encode()) is public


def test_kill_in_the_middle_of_a_write_leaves_earlier_results_readable():
    def program():
        small, large = torch.ones(2, device="cuda"), torch.ones(1 << 16, device="cuda")
        op_tools.OpCapture().start()
        op_tools.OpAutoCompare().start()
        for _ in range(3):
            torch.abs(small)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))
        torch.neg(large)

    result = HOST.call(program, check=False, OP_TOOLS_MAX_CACHE_SIZE=0)
    assert result.returncode == -signal.SIGXFSZ
    assert [OpRunner(folder).run_forward().tolist() for folder in captures()] == [[1, 1]] * 3
    assert [row["allclose"] for row in compared()] == ["True"] * 6


@pytest.mark.parametrize("kind", TOOLS)
def test_tool_keeps_no_tensor_alive(kind):
    x = values(2, requires_grad=True)
    gc.disable()
    try:
        with kind(quiet=True):
            for runs_backward in (False, True):
                hidden = x.exp()
                watched, loss = weakref.ref(hidden), hidden.sin().sum()
                if runs_backward:
                    loss.backward()
                del hidden, loss
                assert watched() is None
    finally:
        gc.enable()


@pytest.mark.slow
def test_memory_does_not_grow_with_calls_or_findings(monkeypatch):
    """tests/long has the million calls."""
    monkeypatch.setattr("op_tools._results._FINDINGS_KEPT", 10)
    monkeypatch.setattr("op_tools._base.cells._CELLS_KEPT", 4)
    x, tools = values(2, requires_grad=True), [k(quiet=True, max_capture_calls=1) for k in TOOLS]

    def live_objects_after(steps):
        with contextlib.ExitStack() as stack:
            for tool in tools:
                stack.enter_context(tool)
            for _ in range(steps):
                (x / 0).sum().backward()
                x.sin()
        sys._clear_type_cache()  # It holds on to thousands of attribute names.
        gc.collect()
        return sys.getallocatedblocks()

    before = live_objects_after(20)
    assert live_objects_after(200) - before < 200
