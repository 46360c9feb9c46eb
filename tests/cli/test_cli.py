import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import dipu

REPORT_ARGUMENTS = "import json, sys; print(json.dumps([__name__, *sys.argv[1:]]))"
AWKWARD = ["--help", "-m", "a b", "--", "$HOME;", ""]


def test_script_gets_its_arguments_as_typed(tmp_path):
    script = tmp_path / "my script.py"
    script.write_text(REPORT_ARGUMENTS)
    assert json.loads(dipu("run", script, *AWKWARD).stdout) == ["__main__", *AWKWARD]


def test_module_gets_its_arguments_as_typed(tmp_path):
    (tmp_path / "job.py").write_text(REPORT_ARGUMENTS)
    result = dipu("run", "-m", "job", *AWKWARD, cwd=tmp_path)
    assert json.loads(result.stdout) == ["__main__", *AWKWARD]


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("raise SystemExit(7)", 7),
        ("1 / 0", 1),
        ("import signal; signal.raise_signal(15)", -signal.SIGTERM),
    ],
)
def test_exit_status_is_the_scripts(code, status, tmp_path):
    (tmp_path / "job.py").write_text(code)
    assert dipu("run", tmp_path / "job.py", check=False).returncode == status


@pytest.mark.slow
def test_child_processes_get_the_device(tmp_path):
    child = "import torch; print(torch.ones(1).cuda().device)"
    (tmp_path / "job.py").write_text(
        f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}], check=True)"
    )
    result = dipu("run", tmp_path / "job.py", DIPU_AUTOLOAD=0, TORCH_DEVICE_BACKEND_AUTOLOAD=0)
    assert result.stdout == "cuda:0\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "COMMAND"),
        (["run"], "give a script"),
        (["run", "-m"], "give a script"),
        (["run", "nowhere.py"], "nowhere.py"),
        (["run", "sh", "my job.sh"], "DIPU_AUTOLOAD=1 sh 'my job.sh'"),
    ],
)
def test_misuse_is_explained(arguments, message):
    result = dipu(*arguments, check=False)
    assert result.returncode == 2
    assert message in result.stderr


def test_dipu_command_describes_vendors_devices_and_settings():
    command = Path(sys.executable).with_name("dipu")
    text = subprocess.run([command, "info"], capture_output=True, text=True, check=True).stdout
    assert "host: chosen; named by DIPU_VENDOR" in text
    assert "cuda:1" in text
    assert "DIPU_DEVICE_COUNT = 2\n" in text
    assert "DIPU_MOCK_CUDA = true (default)" in text


@pytest.mark.slow
def test_info_reports_a_bad_setting_without_a_traceback():
    result = dipu("info", check=False, DIPU_DEVICE_COUNT="many", DIPU_AUTOLOAD=1)
    assert result.returncode == 1
    assert "dipu: DIPU_DEVICE_COUNT='many' is not valid" in result.stderr
    assert "Traceback" not in result.stderr


def test_run_reports_a_bad_setting_without_a_traceback(tmp_path):
    (tmp_path / "job.py").write_text("import torch; print('ran')")
    result = dipu("run", tmp_path / "job.py", check=False, DIPU_DEVICE_COUNT="many")
    assert (result.returncode, result.stdout) == (1, "")
    assert "dipu run: error: DIPU_DEVICE_COUNT='many' is not valid" in result.stderr
    assert "Traceback" not in result.stderr


def test_ctrl_c_ends_a_command_without_a_traceback(tmp_path):
    os.mkfifo(trace := tmp_path / "trace")
    with subprocess.Popen(
        [sys.executable, "-m", "torch_dipu", "replay", trace],
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        with trace.open("w"):  # Returns once the command is reading.
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == -signal.SIGINT


def test_closed_pipe_ends_a_command_without_a_traceback():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "torch_dipu", "info", "--include-dir"]
    with open(writing, "w") as pipe:
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert result.returncode == -signal.SIGPIPE
    assert "BrokenPipeError" not in result.stderr
