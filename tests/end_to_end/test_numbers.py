"""The quick `numbers_` programs. tests/long runs all of them, on every vendor."""

import pytest

from tests.support.program_matrix import NUMBERS, Run
from tests.support.set_ups import slow


@pytest.mark.parametrize(
    "name",
    [slow(name) if "sums" in name else name for name in NUMBERS if name != "numbers_sampling"],
)
def test_program_passes_with_staged_copies(name):
    Run(name, "sim").check(is_quick=True)
