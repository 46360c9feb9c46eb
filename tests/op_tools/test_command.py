"""`dipu run --tool`, `import ditorch`, and the tools on plain PyTorch."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import op_tools
from tests.op_tools.support import JOBS, RESULTS, compared, timed
from tests.support.processes import dipu
from tests.support.set_ups import HOST, slow


def script(line):
    Path("job.py").write_text(line)
    return "job.py"


def test_findings_give_a_summary_a_report_and_status_3():
    job = JOBS / "overflows_on_a_thread.py"
    flags = ["--tool", " Overflow-Check, time ,", "--quiet", "--output-dir", "my results"]
    result = dipu("run", *flags, job, check=False)
    assert result.returncode == 3
    before, summary = result.stdout.split("op_tools summary")
    assert before.endswith("finished\n") and "|" not in before
    assert re.search(r"\| torch\.Tensor\.div .*on_a_thread\.py:6", summary)
    assert "measure_op_time: 2 calls of 2 ops" in summary
    (report,) = Path("my results").glob("report_*.html")
    assert "The first overflow" in report.read_text()


@pytest.mark.slow
def test_clean_run_succeeds_whatever_the_script_imports_first():
    job = JOBS / "imports_ditorch_first.py"
    text = dipu("run", "--tool", "autocompare", job, DIPU_VENDOR="sim").stdout
    assert re.match(r"ditorch: SIM torch_dipu:\d[\d.]+ pid: \d+\n", text)
    assert "\nSIM torch_dipu\n" in text
    assert text.count("op_tools summary") == 1
    assert sum(" grad" in row["name"] for row in compared()) == 4


@pytest.mark.slow
def test_child_of_a_fork_server_writes_its_results():
    job = JOBS / "uses_a_fork_server.py"
    text = dipu("run", "--tool", "time_measure", "--quiet", job).stdout
    assert text.count("measure_op_time: 2 calls of 2 ops") == 1
    assert [row["name"] for row in timed()] == ["torch.ones", "torch.Tensor.neg"]


@pytest.mark.slow
def test_stop_shows_the_scripts_line():
    job = JOBS / "takes_the_log_of_zero.py"
    result = dipu("run", "--tool", "overflow_check", "--stop", job, check=False)
    assert result.returncode == 1
    assert re.search(
        r"BadOpError: .*Tensor\.log.*\n.*of_zero\.py:6 <module>: logs =", result.stderr
    )
    assert "went on" not in result.stdout


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        slow(["--tool", "speed"], {}, "There is no tool 'speed'"),
        slow(
            ["--tool", "fallback"], {"OP_FALLBACK_LIST": "("}, "OP_FALLBACK_LIST='(' is not valid"
        ),
        (["--quiet"], {}, "need --tool"),
    ],
)
def test_misuse_is_explained_before_any_op(flags, variables, message):
    result = dipu("run", *flags, script("import torch; print('ran')"), check=False, **variables)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(("code", "status"), [("pass", 0), ("raise SystemExit(7)", 7)])
def test_scripts_own_status_stands_and_an_idle_tool_is_pointed_out(code, status):
    result = dipu("run", "--tool", "observe", script(code), check=False)
    assert result.returncode == status
    assert ("handled no call" in result.stderr) == (status == 0)


def test_signal_reaches_the_script():
    job = script("print('ready', flush=True); input()")
    command = [sys.executable, "-m", "torch_dipu", "run", "--tool", "observe", job]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.terminate()
        assert process.stdout.read() == b""
        assert process.wait() == -signal.SIGTERM


def test_script_gets_each_signal_once_whether_or_not_its_group_did():
    job = JOBS / "lists_signals.py"
    command = [sys.executable, "-m", "torch_dipu", "run", "--tool", "observe", job]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        try:
            assert run.stdout.readline() == "ready\n"
            # Stopped, it cannot pass a signal on in time for the system to merge the two.
            run.send_signal(signal.SIGSTOP)
            os.waitpid(run.pid, os.WUNTRACED)
            os.killpg(run.pid, signal.SIGUSR1)
            assert run.stdout.readline() == "SIGUSR1\n"
            run.send_signal(signal.SIGCONT)
            for number in (signal.SIGUSR2, signal.SIGUSR1, signal.SIGALRM):
                run.send_signal(number)
                assert run.stdout.readline() == f"{number.name}\n"
            assert run.wait() == 7
        finally:
            run.kill()


@pytest.mark.parametrize(
    ("variable", "value", "device"),
    [("DITORCH_SHOW_DEVICE_AS_CUDA", "0", "cuda"), ("DITORCH_DISABLE_MOCK", "1", "dipu")],
)
def test_ditorchs_modes_work_with_the_tools(variable, value, device):
    def program():
        import ditorch  # noqa: F401

        # isort: split
        import torch

        with op_tools.OpCapture(), op_tools.OpAutoCompare(), op_tools.OpTimeMeasure():
            x = torch.ones(2, device=device, requires_grad=True)
            with op_tools.OpFallback():
                y = (x * torch.ones(2).to(device)).exp() + torch.ones(2, device=device)
            y.sum().backward()
        assert y.device.type == x.grad.device.type == "dipu"
        counts = {tool: results.calls for tool, results in op_tools.results().items()}
        assert counts == {"op_capture": 7, "autocompare": 7, "measure_op_time": 7, "fallback": 4}
        assert not any(op.unchecked for op in op_tools.results()["autocompare"].ops)
        for path in Path().rglob("input.pth"):
            runner = op_tools.op_runner.OpRunner(path.parent)
            assert runner.run_forward().device.type == "dipu"
            runner.run_backward()
            assert not runner.differences()
        raise SystemExit(op_tools.exit_status())

    text = HOST.call(program, imports_dipu=False, OP_TOOLS_QUIET=1, **{variable: value}).stdout
    assert text.startswith("ditorch: HOST") == (variable != "DITORCH_DISABLE_MOCK")


def test_tools_and_another_vendors_package_need_no_dipu():
    Path("torch_mlu/utils").mkdir(parents=True)
    Path("torch_mlu/__init__.py").write_text("__version__ = '1.2'")
    Path("torch_mlu/utils/model_transfer.py").write_text("print('emulating')")

    def program():
        sys.path.insert(0, os.getcwd())
        import ditorch  # noqa: F401

        x = torch.zeros(2, requires_grad=True)
        with op_tools.OpAutoCompare(), op_tools.OpOverflowCheck(), op_tools.OpTimeMeasure():
            x.sqrt().sum().backward()
        assert "torch_dipu" not in sys.modules

    variables = {"OP_TOOLS_INCLUDE_CPU": 1, "OP_TOOLS_QUIET": 1}
    text = HOST.call(program, imports_dipu=False, finalizes=True, **variables).stdout
    assert text.startswith("emulating\nditorch: camb torch_mlu:1.2 pid: ")
    assert "autocompare: 2 calls of 2 ops, findings: 0" in text
    assert "overflow_check: 2 calls of 2 ops, findings: 1" in text
    assert len(list(RESULTS.glob("report_*.html"))) == 1
