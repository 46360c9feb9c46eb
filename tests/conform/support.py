"""What the tests of `dipu conform` and `dipu new-vendor` share."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

from tests.support.processes import TIMEOUT_SECONDS, dipu
from torch_dipu._boot.extension import load_extension
from torch_dipu._conform.suite import Suite
from torch_dipu._conform.supervisor import FAILURES

BUILT = load_extension()
# A slow link keeps a backlog pending, and sim's own race check would find the flaws first.
UNGUARDED_SIM = {"DIPU_SIM_LINK_SPEED": "256MiB", "DIPU_SIM_ON_RACE": "ignore"}


def library_of(name):
    return BUILT / "vendors" / f"libdipu_{name}.so"


def contract(library, only=(), timeout=120, **variables):
    """The checks that need no PyTorch, which take no time to start. Returns their suite."""
    with mock.patch.dict(os.environ, {name: str(value) for name, value in variables.items()}):
        suite = Suite(None, only, timeout, lambda *_: None)
    suite.check_contract(BUILT / "bin" / "dipu_contract", str(library))
    return suite


def failures_of(suite):
    return [result for result in suite.results if result.status in FAILURES]


def groups_passed(suite):
    return {each.name.partition(".")[0] for each in suite.results if each.status == "passed"}


def conform(*arguments, **variables):
    """The whole command. Returns its exit status, its JSON and its checks by name."""
    run = dipu("conform", "--json", *arguments, check=False, **variables)
    findings = json.loads(run.stdout)
    return run.returncode, findings, {check["name"]: check for check in findings["checks"]}


def shell(script, folder, packages):
    """Runs commands as a user would, but pip installs into `packages` and fetches nothing."""
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(packages),
        "PIP_TARGET": str(packages),
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this one the other way round.
        "CFLAGS": "-Werror",
    }
    run = subprocess.run(
        ["bash", "-euc", script],
        cwd=folder,
        env={k: v for k, v in os.environ.items() if not k.startswith("DIPU_")} | variables,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert run.returncode == 0, f"{run.stdout}\n{run.stderr}"
    return run.stdout
