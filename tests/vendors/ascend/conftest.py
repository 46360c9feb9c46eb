import pytest

from tests.support.launcher import Launcher
from tests.vendors.ascend.install import variables


@pytest.fixture(scope="session")
def stand_in():
    """Runs code in a process of its own, over the stand-in for CANN. See `Launcher.run`.

    `without` has patterns for the symbols and libraries that the install lacks.
    """
    with Launcher() as launcher:
        yield lambda code, without=(), **more: launcher.run(code, **variables(without, **more))
