"""Runs programs in processes of their own. See set_ups.py for running tests and functions there."""

import contextlib
import functools
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.launcher import ROOT, Launcher

PROGRAMS = ROOT / "tests" / "programs"
TIMEOUT_SECONDS = 600
# A stand-in for a vendor's library writes this when its caller has broken a rule.
BROKEN_RULE = "stand-in:"
# Python and torch read these as they start, which a launcher has done already.
READ_AT_START = ("ATEN_", "DIPU_AUTOLOAD", "GLIBC_", "LANG", "LC_", "LD_LIBRARY", "MKL_", "OMP_")
READ_AT_START += ("ONEDNN_", "PYTHON", "PYTORCH_ALLOC", "PYTORCH_CUDA", "TORCH_")
_AT_IMPORT = {name: value for name, value in os.environ.items() if not name.startswith("DIPU_")}


def _with_variables(environment, variables):
    return {k: str(v) for k, v in (environment | variables).items() if v is not None}


def _start_up_of(environment):
    return {name: value for name, value in environment.items() if name.startswith(READ_AT_START)}


@functools.cache
def _launcher(preload, imports_dynamo):
    modules = ["torch", "sympy", "pytest", "hypothesis.strategies", "cloudpickle"]
    modules += ["torch._dynamo"] * imports_dynamo
    return Launcher(modules, _with_variables(_AT_IMPORT, {"LD_PRELOAD": preload}))


class Process:
    """A Python that has been started, and whose output goes to files.

    It finds torch imported already, unless it is `fresh` or its variables are read at start-up.
    With `imports_dynamo` it finds PyTorch's compiler imported too, which every optimizer loads.
    Without `finalizes`, it may skip taking the interpreter down. A variable given as None is unset.
    """

    def __init__(
        self,
        *arguments,
        cwd=None,
        fresh=False,
        finalizes=True,
        imports_dynamo=False,
        stdin=None,
        **variables,
    ):
        self.arguments = list(map(str, arguments))
        self.logs, self.read_up_to = [tempfile.TemporaryFile("ab+") for _ in range(2)], [0, 0]  # noqa: SIM115
        environment, cwd = _with_variables(os.environ, variables), cwd or os.getcwd()
        with open(os.devnull) as nothing:
            streams = [stdin or nothing, *self.logs]
            if fresh or _start_up_of(environment) != _start_up_of(_AT_IMPORT):
                named = dict(zip(("stdin", "stdout", "stderr"), streams, strict=True))
                command = [sys.executable, *self.arguments]
                self.process = subprocess.Popen(command, env=environment, cwd=cwd, **named)
            else:
                launcher = _launcher(environment.get("LD_PRELOAD"), imports_dynamo)
                self.process = launcher.start(self.arguments, environment, cwd, finalizes, streams)

    def new_output(self):
        """What it has written to stdout and to stderr since the last call."""
        texts = []
        for index, log in enumerate(self.logs):
            size = os.fstat(log.fileno()).st_size - self.read_up_to[index]
            texts.append(os.pread(log.fileno(), size, self.read_up_to[index]))
            self.read_up_to[index] += size
        return [text.decode(errors="replace") for text in texts]

    def finish(self, timeout=TIMEOUT_SECONDS):
        """Waits for its end, and kills it if that is late."""
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(timeout)
        finally:
            self.process.kill()
        result = subprocess.CompletedProcess(
            self.arguments, self.process.wait(), *self.new_output()
        )
        for log in self.logs:
            log.close()
        return result


def checked(result):
    __tracebackhide__ = True
    is_clean = result.returncode == 0 and BROKEN_RULE not in result.stderr
    assert is_clean, f"It ended with {result.returncode}.\n{result.stdout}\n{result.stderr}"
    return result


def python(*arguments, check=True, **options):
    """Runs a `Process`. With `check`, it must exit with 0, and break no rule of a stand-in."""
    result = Process(*arguments, **options).finish()
    return checked(result) if check else result


def python_code(code, **options):
    """For one line of code. Longer programs are functions, which `SetUp.call` runs."""
    return python("-c", code, **options)


def forked_code(code, **options):
    """Does the same, and leaves without taking the interpreter down, which is slow."""
    return python("-c", code, finalizes=False, **options)


def dipu(*arguments, fresh=True, **options):
    """Runs the command. Where it would import torch, `fresh=False` saves seconds."""
    if fresh:
        return python("-m", "torch_dipu", *arguments, fresh=True, **options)
    code = "import sys, _dipu_entry; sys.argv[0] = 'dipu'; sys.exit(_dipu_entry.command_line())"
    return python("-c", code, *arguments, **options)


def run_program(path, fresh=False, **options):
    """Runs one of tests/programs, which passes by printing "ok" last.

    A `fresh` one goes through `dipu run`. The others take its steps by hand.
    """
    by_hand = Path(__file__).with_name("run_with_dipu.py")
    result = dipu("run", path, **options) if fresh else python(by_hand, path, **options)
    assert result.stdout.splitlines()[-1] == "ok"
    return result


def build_vendor(folder, *defines, source="minimal"):
    """Compiles one of tests/support/vendors. The macros of minimal.c choose its flaws."""
    library = Path(folder) / f"lib{'_'.join(defines).lower() or source}.so"
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-x", "c", "-std=c11", "-shared", "-fPIC", f"-I{ROOT / 'dipu' / 'include'}"]
    flags += [f"-D{define}" for define in defines]
    path = Path(__file__).with_name("vendors") / f"{source}.c"
    subprocess.run([*compiler, *flags, path, "-o", library], check=True)
    return library
