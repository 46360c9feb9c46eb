"""The kernels' own tests again: on `sim`'s streams, and with each narrower instruction set."""

from pathlib import Path

import pytest

from tests.support.processes import ROOT, python

PYTEST = ["-m", "pytest", "--noconftest", "--capture=no", "-n0", "-p", "torch_dipu"]
FILES = [Path(__file__).with_name(f"test_{x}.py") for x in ("reductions", "lists", "optimizers")]


@pytest.mark.parametrize(("vendor", "instructions"), [("sim", "AVX2"), ("host", "BASELINE")])
def test_kernels_pass_elsewhere(vendor, instructions):
    # PyTorch's errors are those of the same instructions, with or without fused multiply-adds.
    theirs = "default" if instructions == "BASELINE" else None
    variables = {"DIPU_VENDOR": vendor, "DIPU_SIMD": instructions, "ATEN_CPU_CAPABILITY": theirs}
    result = python(*PYTEST, *FILES, cwd=ROOT, **variables)
    assert f"using vendor {vendor}" in result.stderr


def test_kernels_pass_on_pytorchs_samples():
    assert (
        " passed"
        in python(*PYTEST, Path(__file__).with_name("database_checks.py"), cwd=ROOT).stdout
    )
