"""The `dist_` programs on each vendor."""

import pytest

from tests.distributed.set_ups import FOUR_DEVICES
from tests.support.processes import BROKEN_RULE, PROGRAMS, run_program


@pytest.mark.parametrize("vendor", FOUR_DEVICES)
@pytest.mark.parametrize("program", sorted(PROGRAMS.glob("dist_*.py")), ids=lambda path: path.stem)
def test_program_passes(program, vendor):
    assert BROKEN_RULE not in run_program(program, **FOUR_DEVICES[vendor].variables()).stdout
