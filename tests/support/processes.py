"""Runs programs in processes of their own, for what is fixed when torch_dipu is imported."""

import functools
import os
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

from tests.support.launcher import ROOT, TIMEOUT_SECONDS, Launcher, with_variables

PROGRAMS = ROOT / "tests" / "programs"
# Python and torch read these as they start, which the launcher has done already.
READ_AT_START = ("ATEN_", "DIPU_AUTOLOAD", "GLIBC_", "LANG", "LC_", "LD_", "MKL_", "OMP_")
READ_AT_START += ("ONEDNN_", "PYTHON", "PYTORCH_", "TORCH_")

_launcher = functools.cache(Launcher)


def _start_up_of(environment):
    return {name: value for name, value in environment.items() if name.startswith(READ_AT_START)}


def python(*arguments, check=True, cwd=None, fresh=False, finalizes=True, **variables):
    """Runs Python. A variable given as None is unset. With `check`, it must exit with 0.

    Unless it is `fresh`, or its variables need that, it finds torch imported already.
    """
    arguments = list(map(str, arguments))
    environment = with_variables(os.environ, variables)
    if fresh or _start_up_of(environment) != _start_up_of(_launcher().environment):
        result = subprocess.run(
            [sys.executable, *arguments],
            env=environment,
            cwd=cwd,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
    else:
        result = _launcher().python(arguments, environment, cwd or os.getcwd(), finalizes)
    assert not check or result.returncode == 0, f"{result.stdout}\n{result.stderr}"
    return result


def python_code(code, **options):
    return python("-c", textwrap.dedent(code), **options)


def forked_code(*parts, **options):
    """Runs the parts in turn, and leaves without taking the interpreter down, which is slow."""
    return python("-c", "\n".join(map(textwrap.dedent, parts)), finalizes=False, **options)


def dipu(*arguments, **options):
    return python("-m", "torch_dipu", *arguments, fresh=True, **options)


def run_program(path, fresh=False, **variables):
    """Runs one of tests/programs, which passes by printing "ok" last.

    A `fresh` one goes through `dipu run`. The others take its steps by hand.
    """
    steps = f"""
        import os, runpy, sys, torch_dipu
        os.environ["DIPU_AUTOLOAD"] = "1"
        sys.argv = [{str(path)!r}]
        runpy.run_path(sys.argv[0], run_name="__main__")
    """
    result = dipu("run", path, **variables) if fresh else python_code(steps, **variables)
    assert result.stdout.splitlines()[-1] == "ok"
    assert "stand-in:" not in result.stderr, result.stderr  # A vendor's rule was broken.
    return result


def build_vendor(folder, *defines, source="minimal"):
    """Compiles one of tests/support/vendors. The macros of minimal.c choose its flaws."""
    library = Path(folder) / f"lib{'_'.join(defines).lower() or source}.so"
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-x", "c", "-std=c11", "-shared", "-fPIC", f"-I{ROOT / 'dipu' / 'include'}"]
    flags += [f"-D{define}" for define in defines]
    subprocess.run(
        [*compiler, *flags, ROOT / "tests" / "support" / "vendors" / f"{source}.c", "-o", library],
        check=True,
    )
    return library
