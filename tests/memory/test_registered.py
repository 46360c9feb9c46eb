"""cudaHostRegister, with which a program pins memory of its own."""

import mmap

import pytest
import torch

from tests.support.set_ups import HOST, MINIMAL, REDIRECTED, SIM, slow, under
from tests.vendors.ascend.set_ups import ASCEND
from tests.vendors.cuda.set_ups import THROUGH_VENDOR_H
from tests.vendors.sim.controls import held, pinned_bytes, waiting_for

INVALID, ALREADY_REGISTERED, NOT_REGISTERED = 1, 712, 713


def register(tensor, flags=0):
    return torch.cuda.cudart().cudaHostRegister(tensor.data_ptr(), tensor.nbytes, flags)


def unregister(tensor):
    return torch.cuda.cudart().cudaHostUnregister(tensor.data_ptr())


@under(
    HOST,
    SIM,
    SIM.but(DIPU_SIM_GROUPS="-pinned"),
    MINIMAL,
    REDIRECTED,
    ASCEND,
    slow(ASCEND.but("older CANN", without=["aclrtHostRegisterV2"])),
    THROUGH_VENDOR_H,
)
@pytest.mark.parametrize("offset", [0, 12])
def test_registered_memory_is_pinned_and_carries_copies(offset):
    own = torch.frombuffer(mmap.mmap(-1, 8192), dtype=torch.float32, offset=offset, count=1024)
    assert register(own, flags=1) == 0
    assert own.is_pinned() and own[5:].is_pinned() and own.pin_memory().data_ptr() == own.data_ptr()
    own.copy_(torch.arange(1024.0).cuda(), non_blocking=True)
    back = own.to("cuda", non_blocking=True)
    torch.cuda.synchronize()
    assert unregister(own) == torch.cuda.cudart().cudaError.success
    assert not own.is_pinned()
    assert own.tolist() == back.tolist() == list(range(1024))


@under(SIM)
def test_copies_are_queued_only_within_the_range_and_unregistering_waits():
    whole, ones = torch.zeros(64), torch.ones(64, device="cuda")
    part, stream, before = whole[:32], torch.cuda.current_stream(), pinned_bytes()
    register(part)
    assert pinned_bytes() == before + part.nbytes
    with held(stream):
        part.copy_(ones[:32], non_blocking=True)
        assert part.sum() == 0
    with waiting_for(stream):
        whole[1:33].copy_(ones[:32], non_blocking=True)
    part.zero_()
    with waiting_for(stream):
        part.copy_(ones[:32], non_blocking=True)
        unregister(part)
    assert part.sum() == 32 and pinned_bytes() == before


@under(HOST, SIM)
def test_mistakes_get_cudas_codes():
    runtime, whole = torch.cuda.cudart(), torch.zeros(64)
    assert register(whole[16:32]) == 0
    for overlapping in (whole, whole[16:32], whole[31:], whole[:17], whole[20:21]):
        assert register(overlapping) == ALREADY_REGISTERED
    assert [register(whole[32:]), unregister(whole[32:])] == [0, 0]
    assert [unregister(whole[17:]), unregister(whole[16:])] == [NOT_REGISTERED, 0]
    assert unregister(whole[16:]).value == NOT_REGISTERED

    for other in (whole.cuda(), whole.pin_memory(), whole[:0]):
        assert register(other) == INVALID
    assert register(whole, flags=1 << 8) == INVALID
    assert runtime.cudaHostRegister(4096, 4096, 0) == INVALID  # Nothing is mapped there.
    assert runtime.cudaHostRegister(whole.data_ptr(), 2**64 - 1, 0) == INVALID
    with pytest.raises(torch.cuda.CudaError, match="does not correspond to a registered"):
        torch.cuda.check_error(unregister(whole))


@pytest.mark.slow
@under(HOST, SIM)
def test_asynchronous_checkpoint_has_the_values_of_its_step(tmp_path):
    import torch.distributed.checkpoint as checkpoint
    from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

    weights, stager = torch.zeros(5000, device="cuda"), DefaultStager(StagingOptions())
    for step in range(2):
        saving = checkpoint.async_save(
            {"w": weights}, checkpoint_id=tmp_path / str(step), async_stager=stager, no_dist=True
        )
        saving.staging_completion.result()
        weights += 1
        saving.upload_completion.result()
    stager.close()
    for step in range(2):
        checkpoint.load({"w": weights}, checkpoint_id=tmp_path / str(step), no_dist=True)
        assert weights.unique().tolist() == [step]
