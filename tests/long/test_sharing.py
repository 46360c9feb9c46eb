import pytest

from tests.support.processes import ROOT, python


@pytest.mark.parametrize("count", [20_000, 70_000])
def test_more_tensors_than_a_process_has_descriptors_or_mappings_all_arrive(count):
    assert (
        "Warning"
        not in python(ROOT / "tests" / "runtime" / "scenarios" / "share_many.py", count).stderr
    )
