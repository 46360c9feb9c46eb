"""A job that is killed or crashes leaves its work on disk, and its report can be had."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import op_tools
from op_tools import recover
from op_tools._results import journal
from op_tools.op_runner import OpRunner
from tests.op_tools.support import JOBS, RESULTS, TOOLS, captures, compared, timed, values
from tests.support.processes import python
from tests.support.set_ups import HOST, slow

JOB = JOBS / "killed.py"
UNFINISHED = RESULTS / "unfinished"
CALLS = ["torch.Tensor.sqrt", "torch.Tensor.sum"] * 3 + ["torch.Tensor.exp"]


@pytest.fixture
def recovered(monkeypatch, capsys):
    """Runs the command, and gives its status and all that it has printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["recover", *map(str, arguments)])
        return recover.main(), "".join(capsys.readouterr())

    return run


def report():
    (path,) = RESULTS.glob("report_*.html")
    return path.read_text()


@pytest.mark.parametrize("ending", [slow("SIGTERM"), "SIGKILL"])
@pytest.mark.parametrize("kind", TOOLS)
def test_killed_job_has_all_its_work_on_disk(kind, ending, recovered):
    job = python(JOB, kind.__name__, ending, check=False)
    assert job.returncode == -getattr(signal, ending)
    assert "torch.Tensor.exp" in job.stdout  # Which is a file, and so buffered.
    if kind is op_tools.OpCapture:
        assert [OpRunner(folder).name for folder in captures()] == CALLS
    if kind is op_tools.OpAutoCompare:
        assert len(compared()) == 2 * 7 + 6  # Inputs and outputs, and then gradients.
    if kind is op_tools.OpTimeMeasure:
        assert len(timed()) == 6

    status, text = recovered()
    headline = f"{kind._name}: 7 calls of 3 ops"
    assert status == 0 and headline in text
    assert "7 calls of 3 ops" in report() and "cut short" in report()
    if kind is op_tools.OpOverflowCheck:
        assert f"{headline}, findings: 3" in text and "x.sqrt().sum().backward()" in report()
    if kind is op_tools.OpTimeMeasure:
        assert recovered()[0] == 0
        rows = sorted(timed(), key=lambda row: int(row["forward_id"]))
        assert [row["name"] for row in rows] == CALLS
        assert [row["backward_elasped"] == "-" for row in rows] == [False] * 6 + [True]


def test_crash_loses_nothing_and_the_folder_may_move(recovered, monkeypatch, tmp_path):
    assert python(JOB, "OpTimeMeasure", "crashes", check=False).returncode == -signal.SIGSEGV
    RESULTS.rename("moved")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "7 calls of 3 ops" in recovered("~/moved")[1]
    Path("moved").rename(RESULTS)
    assert len(timed()) == 7


def test_programs_own_handler_and_status_stand_and_its_exit_leaves_nothing_unfinished(recovered):
    assert python(JOB, "OpTimeMeasure", "handles", check=False).returncode == 7
    assert len(timed()) == 7 and "cut short" not in report()
    assert not UNFINISHED.exists()
    assert "Nothing is unfinished" in recovered()[1]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_dipu_run_leaves_the_report_of_a_blocked_job_even_if_it_is_killed_too(number, recovered):
    command = [sys.executable, "-m", "torch_dipu", "run", "--tool", "time,overflow", "--quiet"]
    with subprocess.Popen(
        [*command, JOB, "-", "blocks"], stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        try:
            assert "blocked\n" in run.stdout
            assert "still running" in recovered()[1]
            assert len(timed()) == 7  # With the call that makes `x`. A live job's log is its own.
            next(RESULTS.glob("report_*_so_far.html")).unlink()
        finally:
            os.killpg(run.pid, number)
        assert "measure_op_time: 8 calls of 4 ops" in run.stdout.read()
        assert run.wait() == -number
    assert len(timed()) == 8
    assert "The first overflow" in report() and "cut short" in report()


def test_forked_child_keeps_its_files_apart_from_its_parents(recovered):
    def program():
        x = torch.ones(2, requires_grad=True)
        op_tools.OpTimeMeasure(include_cpu=True, quiet=True).start()
        kept = [x.sin()]
        if os.fork() == 0:
            kept += [x.cos(), x.cos()]
            signal.raise_signal(signal.SIGKILL)
        os.wait()
        kept += [x.sin(), x.sin()]
        signal.raise_signal(signal.SIGKILL)

    HOST.call(program, imports_dipu=False, check=False)
    text = recovered()[1]
    assert "2 calls of 1 ops" in text and "3 calls of 1 ops" in text
    logs = (RESULTS / "op_time_measure_result").iterdir()
    assert sorted(len(log.read_text().splitlines()) for log in logs) == [1 + 2, 1 + 3]


def test_saved_totals_give_the_summary_that_the_process_would(monkeypatch):
    monkeypatch.setattr("op_tools._results._FINDINGS_KEPT", 2)
    x = values(3, requires_grad=True)
    with op_tools.OpAutoCompare(), op_tools.OpOverflowCheck(), op_tools.OpTimeMeasure():
        for _ in range(3):
            (x / 0).sum().backward()
        x.detach().abs().neg().log()
    (path,) = UNFINISHED.glob("totals_*")
    saved, live = journal.read(path).results, op_tools.results()
    for tool in ("autocompare", "overflow_check"):
        assert (saved[tool].ops, saved[tool].findings) == (live[tool].ops, live[tool].findings)
    times = {op.name: op.total_ms for op in live["measure_op_time"].ops}
    assert {op.name: op.total_ms for op in saved["measure_op_time"].ops} == pytest.approx(
        times, abs=2e-6
    )
    assert all(isinstance(json.loads(line), dict) for line in path.read_text().splitlines())


def test_backward_may_follow_a_reset():
    with op_tools.OpTimeMeasure():
        loss = values(2, requires_grad=True).sum()
    op_tools.reset()
    loss.backward()
    assert not UNFINISHED.exists()


def test_unfinished_files_do_not_grow_with_the_run(monkeypatch):
    monkeypatch.setattr("op_tools._results.csv_log._STALE_ROWS_KEPT", 4)
    x = values(2, requires_grad=True)
    with op_tools.OpTimeMeasure(quiet=True):
        never_differentiated = torch.exp(x)
        for _ in range(50):
            x.sin().sum().backward()
        totals, waiting = (path.read_text() for path in sorted(UNFINISHED.iterdir()))
    assert never_differentiated.grad_fn and "torch.exp" in waiting
    assert totals.count("\n") == 4 and waiting.count("\n") < 12


def test_lines_that_a_kill_has_cut_short_are_dropped_and_bad_files_are_named(recovered):
    python(JOB, "OpTimeMeasure", "SIGKILL", check=False)
    for path in [*UNFINISHED.iterdir(), *RESULTS.glob("op_time_measure_result/*")]:
        with path.open("a") as file:
            file.write('{"torch.cut,1,"')
    (UNFINISHED / "totals_pid1_a.jsonl").write_text('{"format_version": 2}\n')
    (UNFINISHED / "totals_pid1_b.jsonl").write_text("[]\n")
    status, text = recovered(".")
    assert status == 1 and "a.jsonl has version 2" in text and "b.jsonl is damaged" in text
    assert len(timed()) == 7 and "7 calls of 3 ops" in report()
    with pytest.raises(SystemExit, match="2"):
        recovered("nowhere")
