"""Starts the jobs of this folder, and the `dist_` programs, on a vendor."""

from tests.support.processes import PROGRAMS, ROOT, python, run_program
from tests.vendors.ascend import install

CALLS = ["collectives", "ordering", "groups"]
DIST_PROGRAMS = sorted(path.stem for path in PROGRAMS.glob("dist_*.py"))


def on(vendor, **more):
    """The variables for four devices."""
    if vendor == "ascend":
        return install.variables(STAND_IN_DEVICES=4, **more)
    return {"DIPU_VENDOR": vendor, "DIPU_DEVICE_COUNT": 4} | more


def _checked(result):
    assert "stand-in:" not in result.stdout + result.stderr, result.stdout + result.stderr
    return result


def run_ranks(size, *arguments, variables):
    result = python("-m", "tests.distributed.ranks", size, *arguments, cwd=ROOT, **variables)
    assert result.stdout.count(" passed") == size
    return _checked(result)


def run_failures(*scenarios, variables):
    return python("-m", "tests.distributed.failures", *scenarios, cwd=ROOT, **variables)


def run_dist_program(name, variables):
    _checked(run_program(PROGRAMS / f"{name}.py", **variables))
