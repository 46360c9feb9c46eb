import pytest

from tests.support.set_ups import exhaustive, slow, under
from tests.vendors.ascend.set_ups import ASCEND


@pytest.mark.fresh
@under(ASCEND.but("ascend", DIPU_ON_FALLBACK="SILENT", STAND_IN_DELAY_US=0))
@pytest.mark.parametrize("is_quick", [slow(True), exhaustive(False)], ids=["some", "all"])
def test_samples_of_each_op_agree_with_the_cpu(is_quick):
    from tests.vendors.ascend import samples

    samples.check(is_quick)
