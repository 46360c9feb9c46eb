"""Set-ups and the judge for tests of composed ops.

    @under(BASIC, slow(ASCEND))
    def test_pooling():
        with judged():  # Any code. Each ATen op in it is checked, and none may fall back.
            F.max_pool2d(x, 2).sum().backward()

    @under(BASIC)
    @pytest.mark.parametrize("name", ["nn.functional.max_pool2d", "max.binary"])
    def test_samples(name):
        assert_entry_passes(name, torch.float32)  # OpInfo's samples, gradients and error inputs.

To run many entries in one process, with each problem and each reason for a fallback printed:

    python -m tests.composed.sweep basic 'pool|conv' --dtypes float32 bfloat16 --samples 6
"""

import contextlib

from tests.composed.basic_vendor import basic_vendor_library
from tests.composed.checking import Checking
from tests.support.set_ups import SetUp
from tests.vendors.ascend.set_ups import ASCEND as ASCEND

BASIC = SetUp("basic", lambda **given: {"DIPU_VENDOR": basic_vendor_library()} | given)


@contextlib.contextmanager
def judged():
    with Checking() as checking:
        yield checking
    assert not checking.failures, "\n".join(checking.failures[:10])
    assert not checking.fallbacks, checking.fallbacks
    assert checking.checked > 0


def assert_entry_passes(name, dtype, samples=6):
    from tests.composed.sweep import check_entry, entries  # The database takes seconds to import.

    checking = check_entry(entries()[name], dtype, samples)
    assert not checking.failures, "\n".join(checking.failures[:10])
    assert not checking.fallbacks, checking.fallbacks
    assert checking.checked > 0
