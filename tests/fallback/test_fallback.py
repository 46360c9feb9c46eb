"""Runs fallback_properties.py on `host` here, and in a child on memory that must be staged."""

import pytest

from tests.fallback import fallback_properties
from tests.fallback.fallback_properties import *  # noqa: F403
from tests.support.processes import forked_code, python


def test_properties_hold_with_staged_copies(minimal_vendor):
    pytest = ["-m", "pytest", "--noconftest", "--capture=no", "-n0", "-p", "torch_dipu"]
    result = python(*pytest, fallback_properties.__file__, DIPU_VENDOR=minimal_vendor)
    assert "using vendor minimal" in result.stderr


@pytest.mark.parametrize(("kind", "training"), [("bool", False), ("bool?", None), ("int", 0)])
def test_only_atens_norms_spare_their_running_statistics(kind, training):
    code = f"""
        import torch, torch_dipu
        torch.library.define("own::count", "(Tensor(a!) running_sum, {kind} training) -> ()")
        torch.library.impl("own::count", "cpu", lambda total, _: [total.add_(1), None][1])
        total = torch.zeros(2, device="cuda")
        torch.ops.own.count(total, {training})
        assert total.tolist() == [1, 1]
    """
    forked_code(code, DIPU_VENDOR="sim")
