import pytest

from tests.support.processes import python_code
from tests.vendors.ascend.install import variables


@pytest.fixture(scope="session")
def stand_in():
    def run(code, check=True, finalizes=False, **more):
        return python_code(code, check=check, finalizes=finalizes, **variables(**more))

    return run
