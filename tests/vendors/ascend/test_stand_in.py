"""The stand-in itself, since the adaptor's tests show only as much as it enforces."""


def test_rules_are_enforced(stand_in):
    result = stand_in("from tests.vendors.ascend.rules import check_all; check_all()", check=False)
    assert result.returncode == 0, result.stderr
    assert "stand-in: aclrtSynchronizeStream: the thread has no context" in result.stderr


def test_symbols_and_libraries_can_be_left_out(stand_in):
    code = """
        import pytest
        from tests.vendors.ascend.controls import load
        names = ["aclnnForeachExp", "aclnnForeachExpGetWorkspaceSize", "aclnnExpGetWorkspaceSize"]
        assert [hasattr(load("opapi"), name) for name in names] == [True, False, True]
        with pytest.raises(OSError, match="libhccl.so"):
            load("hccl")
    """
    stand_in(code, without=["aclnnForeach*Size", "libhccl.so"])
