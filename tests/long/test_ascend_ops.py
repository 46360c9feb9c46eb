import pytest

from tests.vendors.ascend.conftest import stand_in  # noqa: F401
from tests.vendors.ascend.test_foreach import INSTALLS, check_routes


def test_every_sample_of_each_aclnn_kernel_agrees_with_the_cpu(stand_in):  # noqa: F811
    code = "from tests.vendors.ascend import samples; samples.check(is_quick=False)"
    stand_in(code, DIPU_ON_FALLBACK="SILENT", STAND_IN_DELAY_US=0)


@pytest.mark.parametrize(("chip", "without", "route"), INSTALLS)
def test_each_foreach_op_at_each_length_and_dtype(stand_in, chip, without, route):  # noqa: F811
    check_routes(stand_in, chip, without, route, EVERY_CASE=1)
