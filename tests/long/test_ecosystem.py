"""The `eco_` programs on each vendor, and Inductor beside the device."""

import pytest

from tests.support.processes import PROGRAMS, python_code, run_program
from tests.vendors.ascend.install import variables


@pytest.mark.parametrize("vendor", ["host", "sim", "ascend"])
@pytest.mark.parametrize("program", sorted(PROGRAMS.glob("eco_*.py")), ids=lambda path: path.stem)
def test_program_passes(program, vendor):
    run_program(program, **variables() if vendor == "ascend" else {"DIPU_VENDOR": vendor})


def test_inductor_still_compiles_for_the_cpu(tmp_path):
    code = """
        import torch, torch_dipu
        from torch._inductor import metrics
        work, x = torch.compile(lambda x: x.sin() + 1), torch.randn(8)
        torch.testing.assert_close(work(x.cuda()).cpu(), x.sin() + 1)
        assert metrics.generated_kernel_count == 0
        torch.testing.assert_close(work(x), x.sin() + 1)
        assert metrics.generated_kernel_count == 1
    """
    python_code(code, TORCHINDUCTOR_CACHE_DIR=tmp_path)
