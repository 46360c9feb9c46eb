import pytest

from tests.support.processes import python_code
from tests.vendors.cuda.launcher import variables


@pytest.fixture(scope="session")
def stand_in():
    options = variables() | {"finalizes": False, "DIPU_DEVICE_COUNT": None}
    return lambda code, **more: python_code(code, **options | more)
