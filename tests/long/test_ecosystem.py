"""The `eco_` programs on each vendor, and Inductor beside the device."""

import pytest
import torch

from tests.support.processes import PROGRAMS, run_program
from tests.support.set_ups import (
    HOST,
)
from tests.vendors.ascend.install import variables


@pytest.mark.parametrize("vendor", ["host", "sim", "ascend"])
@pytest.mark.parametrize("program", sorted(PROGRAMS.glob("eco_*.py")), ids=lambda path: path.stem)
def test_program_passes(program, vendor):
    run_program(program, **variables() if vendor == "ascend" else {"DIPU_VENDOR": vendor})


def test_inductor_still_compiles_for_the_cpu(tmp_path):
    def program():
        from torch._inductor import metrics

        work, x = torch.compile(lambda x: x.sin() + 1), torch.randn(8)
        torch.testing.assert_close(work(x.cuda()).cpu(), x.sin() + 1)
        assert metrics.generated_kernel_count == 0
        torch.testing.assert_close(work(x), x.sin() + 1)
        assert metrics.generated_kernel_count == 1

    HOST.call(program, TORCHINDUCTOR_CACHE_DIR=tmp_path)
