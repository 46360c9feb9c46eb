from tests.graphs.checks import *  # noqa: F403
from tests.graphs.checks import _left_as_found  # noqa: F401
from tests.support.processes import ROOT, forked_code


def test_on_sim_under_the_race_check():
    path = ROOT / "tests" / "graphs" / "checks.py"
    arguments = [str(path), "--noconftest", "-o", "addopts=", "-p", "torch_dipu", "--tb=short"]
    forked_code(f"import pytest; assert pytest.main({arguments}) == 0", DIPU_VENDOR="sim")
