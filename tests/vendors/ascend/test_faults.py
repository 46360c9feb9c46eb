"""What CANN would let pass in silence: faults, bad indices, overflows and sums in any order."""

import pytest

INDEXERS = ["embedding", "embedding, int32", "cross_entropy", "gather", "scatter", "scatter_add"]
INDEXERS += ["scatter_, a number", "index_select", "index", "index_put"]


@pytest.mark.parametrize("wait", ["device", "stream", "event", "copy"])
def test_a_kernels_fault_fails_every_later_wait_in_canns_words(stand_in, wait):
    code = f"from tests.vendors.ascend.fault_cases import *; fault_on_a_side_stream({wait!r})"
    stand_in(code, finalizes=wait == "device")


@pytest.mark.parametrize("is_above", [False, True], ids=["below", "above"])
@pytest.mark.parametrize("name", INDEXERS)
def test_an_index_out_of_range_fails_every_later_wait(stand_in, name, is_above):
    code = (
        f"from tests.vendors.ascend.fault_cases import *; index_out_of_range({name!r}, {is_above})"
    )
    stand_in(code, DIPU_ON_FALLBACK="ERROR")


def test_the_check_of_indices_can_be_switched_off(stand_in):
    code = """
        import torch, torch_dipu
        from tests.vendors.ascend.controls import calls
        assert torch.arange(3.0).cuda()[torch.tensor([2]).cuda()].item() == 2
        assert calls()["aclnnIndex"] == 1 and not calls()["aclnnClamp"]
    """
    stand_in(code, DIPU_ASCEND_CHECK_INDICES="false")


def test_deterministic_mode_reaches_cann_on_every_device(stand_in):
    code = """
        import torch, torch_dipu
        torch.manual_seed(0)
        rows, indices = torch.randn(64, 32), torch.zeros(64, dtype=torch.long)
        backward = torch.ops.aten.embedding_dense_backward
        for is_on, device in [(False, 0), (True, 0), (True, 1), (False, 1), (True, 0), (False, 0)]:
            torch.use_deterministic_algorithms(is_on)
            sums = [backward(rows.to(device), indices.to(device), 1, -1, False) for _ in range(2)]
            assert torch.equal(sums[0].cpu(), sums[1].cpu()) == is_on
    """
    stand_in(code, STAND_IN_UNORDERED=1)


@pytest.mark.parametrize("chip", ["Ascend910A", "Ascend310P3"])
def test_grad_scaler_is_refused_before_a_step_where_overflows_saturate(stand_in, chip):
    code = f"""
        import pytest, torch, torch_dipu
        weight = torch.ones(2, device="cuda", requires_grad=True)
        optimizer, scaler = torch.optim.SGD([weight], lr=1), torch.amp.GradScaler()
        scaler.scale((weight.half() * 2).float().sum()).backward()
        with pytest.raises(RuntimeError, match="GradScaler cannot work on {chip}.*enabled=False"):
            scaler.step(optimizer)
        assert weight.tolist() == [1, 1]
    """
    stand_in(code, STAND_IN_CHIP=chip)
