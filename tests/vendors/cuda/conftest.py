import pytest

from tests.vendors.cuda.launcher import start_launcher


@pytest.fixture(scope="session")
def stand_in():
    """Runs code in a process of its own, which has the stand-in for NVIDIA's libraries."""
    with start_launcher() as launcher:
        yield launcher.run
