"""CUDA programs that know nothing of dipu."""

import random

import pytest

from tests.support.processes import PROGRAMS, run_program
from tests.support.program_matrix import EVERY_RUN, NAMES, Run
from tests.support.set_ups import slow

# tests/memory runs the `memory_` programs on these two, under every algorithm.
PLAIN = [Run(name, vendor) for name in NAMES for vendor in ("host", "sim")]
CORE = [run for run in PLAIN if run.program.startswith("core_")]
SAMPLE = random.Random(1).sample([run for run in EVERY_RUN if run not in PLAIN], 5)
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
# tests/long runs all of the `eco_` programs.
QUICK_ECO = [Run(f"eco_{name}", "sim") for name in ("cuda_graph", "jit_script", "profiler")]


def is_in_the_quick_tier(run):
    return run.hardware == "sim" and run not in SAMPLE and run.program != "core_fork_spawn"


@pytest.mark.parametrize(
    "run",
    [run if is_in_the_quick_tier(run) else slow(run) for run in CORE + SAMPLE + QUICK_ECO],
    ids=str,
)
def test_program_passes(run):
    """On `host`, each goes through `dipu run`, as a user's would."""
    run.check(is_quick=run.hardware != "host")


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_FIVE_FUNCTIONS)
def test_runs_on_a_vendor_with_five_functions(name, minimal_vendor):
    run_program(PROGRAMS / f"core_{name}.py", imports_dynamo=True, DIPU_VENDOR=minimal_vendor)
