"""Starts programs by forking a process that has imported torch and not dipu, which saves seconds.

As a program, this is that process.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import textwrap
import types
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT_SECONDS = 600


def with_variables(environment, variables):
    """A variable given as None is unset."""
    return {k: str(v) for k, v in (environment | variables).items() if v is not None}


class Launcher(subprocess.Popen):
    """`variables` are in force while it imports torch. It ends with the process that made it."""

    def __init__(self, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("DIPU_")}
        self.environment = inherited | variables
        super().__init__(
            [sys.executable, "-m", __name__],
            env=self.environment,
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def python(self, arguments, environment, cwd, finalizes):
        """Takes a script, "-m" or "-c". Taking the interpreter down is slow, hence `finalizes`."""
        with tempfile.TemporaryDirectory() as folder:
            request = [arguments, environment, cwd, finalizes, folder]
            print(json.dumps(request, default=str), file=self.stdin, flush=True)
            status = int(self.stdout.readline())
            stdout, stderr = (Path(folder, name).read_text(errors="replace") for name in "12")
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def run(self, code, check=True, finalizes=False, **variables):
        """With `check`, it must exit with 0, and break no rule of a vendor's stand-in."""
        environment = with_variables(self.environment, variables)
        result = self.python(["-c", textwrap.dedent(code)], environment, ROOT, finalizes)
        is_clean = result.returncode == 0 and "stand-in:" not in result.stderr
        assert is_clean or not check, f"{result.stdout}\n{result.stderr}"
        return result


def _serve():
    """Returns, with its request, only in a child, which can then end as a program does."""
    for module in ("torch", "pytest"):
        importlib.import_module(module)
    gc.freeze()
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            return json.loads(line)
        signal.signal(signal.SIGALRM, lambda *_, late=child: os.kill(late, signal.SIGKILL))
        signal.alarm(TIMEOUT_SECONDS)
        status = os.waitpid(child, 0)[1]
        signal.alarm(0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        print(os.waitstatus_to_exitcode(status), flush=True)
    sys.exit()


def _run_as_main(first, *rest):
    is_script = first not in ("-c", "-m")
    sys.path[0] = os.path.dirname(os.path.abspath(first)) if is_script else os.getcwd()
    if is_script:
        sys.argv = [first, *rest]
        runpy.run_path(first, run_name="__main__")
    elif first == "-m":
        sys.argv = list(rest)
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = [first, *rest[1:]]
        sys.modules["__main__"] = main = types.ModuleType("__main__")
        exec(rest[0], vars(main))


def _execute(arguments, environment, cwd, finalizes, folder):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor in (1, 2):
        os.dup2(os.open(f"{folder}/{descriptor}", os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    _run_as_main(*arguments)
    if not finalizes:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(0)


if __name__ == "__main__":
    _execute(*_serve())
