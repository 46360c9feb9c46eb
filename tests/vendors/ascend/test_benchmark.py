"""The owner's comparison with torch_npu, on a machine that looks like an Ascend server."""

import importlib.util
import re

import pytest

from tests.support.processes import ROOT, python
from tests.vendors.ascend.set_ups import ASCEND


@pytest.mark.slow
@pytest.mark.skipif(bool(importlib.util.find_spec("torch_npu")), reason="torch_npu is installed")
def test_without_torch_npu_it_says_so_and_times_dipu_alone():
    command = ["-m", "benchmarks.ascend_launch", "--rounds", "1", "--only", "add"]
    report = python(*command, fresh=True, cwd=ROOT, **ASCEND.variables(STAND_IN_IDLE=1)).stdout
    assert "On the chip" in report and "torch_npu is not installed" in report
    assert re.fullmatch(r"add +[\d.]+ us", report.splitlines()[-1])
