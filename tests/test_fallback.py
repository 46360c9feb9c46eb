"""Runs fallback_properties.py on `host` here, and in a child on memory that must be staged."""

from tests import fallback_properties
from tests.fallback_properties import *  # noqa: F403
from tests.processes import python


def test_properties_hold_with_staged_copies(minimal_vendor):
    pytest = ["-m", "pytest", "--noconftest", "--capture=no", "-n0", "-p", "torch_dipu"]
    result = python(*pytest, fallback_properties.__file__, DIPU_VENDOR=minimal_vendor)
    assert "using vendor minimal" in result.stderr
