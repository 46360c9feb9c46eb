"""The example on the real model, which it downloads."""

import pytest

from tests.end_to_end.test_example import EXAMPLE, losses
from tests.support.processes import dipu, python


def test_losses_equal_the_cpus_without_dropout():
    options = ["--no-dropout", "--steps", 10]
    on_device = losses(dipu("run", EXAMPLE, *options, OMP_NUM_THREADS=None))
    on_cpu = losses(python(EXAMPLE, *options, "--device", "cpu", OMP_NUM_THREADS=None))
    print("Largest difference:", max(abs(a - b) for a, b in zip(on_device, on_cpu, strict=True)))
    assert len(on_device) == 12
    assert on_device == pytest.approx(on_cpu, rel=1e-6)
