"""CUDA programs that know nothing of dipu, run as users run them."""

import pytest

from tests.processes import PROGRAMS, run_program

CORE = sorted(PROGRAMS.glob("core_*.py"))
# Between them, these reach every part of the staged fallback and of the missing groups' defaults.
ON_FIVE_FUNCTIONS = [
    "convnet",
    "dataloader_pinned",
    "device_mismatch",
    "fork_spawn",
    "optimizers",
    "save_load",
    "sparse_embedding",
    "streams_events",
]


@pytest.mark.parametrize("program", CORE, ids=lambda path: path.stem)
def test_runs_on_host(program):
    run_program(program)


@pytest.mark.parametrize("name", ON_FIVE_FUNCTIONS)
def test_runs_on_a_vendor_with_five_functions(name, minimal_vendor):
    run_program(PROGRAMS / f"core_{name}.py", DIPU_VENDOR=minimal_vendor)
