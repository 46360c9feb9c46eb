import pytest

from tests.support.program_matrix import ASCEND_RUNS, EVERY_RUN, NUMBERS, Run


@pytest.mark.parametrize("run", EVERY_RUN + ASCEND_RUNS, ids=str)
def test_program_passes(run):
    run.check()


@pytest.mark.parametrize("limit", [None, "AVX2"])  # The limit picks other kernels for the CPU.
@pytest.mark.parametrize("hardware", ["host", "sim", "ascend"])
@pytest.mark.parametrize("name", NUMBERS)
def test_numbers_are_right(name, hardware, limit):
    Run(name, hardware).check(ONEDNN_MAX_CPU_ISA=limit)
