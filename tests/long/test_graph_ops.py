import pytest

from tests.support.processes import ROOT, python


@pytest.mark.parametrize(("vendor", "dtype"), [("host", "float32"), ("sim", "bfloat16")])
def test_replays_of_every_op_equal_eager_calls(vendor, dtype):
    print(python("-m", "tests.graphs.op_database", dtype, cwd=ROOT, DIPU_VENDOR=vendor).stdout)
