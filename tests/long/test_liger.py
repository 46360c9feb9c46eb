"""Liger's Triton kernels, from requirements/stacks.txt, against transformers' own layers."""

import importlib.util
import json
from pathlib import Path

import pytest

from tests.support.processes import dipu


@pytest.mark.skipif(not importlib.util.find_spec("liger_kernel"), reason="Liger is not installed.")
@pytest.mark.parametrize("vendor", ["host", "sim"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 2e-2)])
def test_llama_trains_with_the_eager_losses(vendor, dtype, tolerance):
    run = dipu("run", Path(__file__).with_name("liger_runs.py"), dtype, DIPU_VENDOR=vendor)
    result = json.loads(run.stdout.splitlines()[-1])
    print(result)
    assert result["liger"] == pytest.approx(result["eager"], abs=tolerance)
    assert result["liger"][-1] < result["liger"][0] - 1
    for part in ("rms_norm", "rope", "swiglu", "cross_entropy"):
        assert any(part in kernel for kernel in result["kernels"]), part
