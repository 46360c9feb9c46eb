"""The limits and lifetimes of tensors that `host` shares. test_processes.py has the plain case."""

import ctypes
import errno
import mmap
import tempfile
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch.multiprocessing
from torch.multiprocessing.reductions import StorageWeakRef

from tests.support.processes import ROOT, python
from torch_dipu import _C
from torch_dipu._patches import sharing

SCENARIOS = ROOT / "tests" / "runtime" / "scenarios"


def sent(tensor):
    return ForkingPickler.loads(ForkingPickler.dumps(tensor))


def is_in_memory(address):
    flag = ctypes.c_ubyte()
    page = ctypes.c_void_p(address - address % mmap.PAGESIZE)
    assert ctypes.CDLL(None).mincore(page, ctypes.c_size_t(1), ctypes.byref(flag)) == 0
    return flag.value & 1 == 1


@pytest.mark.slow
def test_more_tensors_than_the_system_has_segments_all_arrive():
    assert "Warning" not in python(SCENARIOS / "share_many.py", 4200).stderr


def test_large_tensors_that_were_dropped_do_not_pile_up_after_many_small_ones():
    def send(size):
        storage = torch.UntypedStorage(size, device="cuda")
        return StorageWeakRef(storage), sharing.share(storage)[1]

    small = [send(1) for _ in range(100)]
    sharing.collect()
    large = []
    for _ in range(12):
        storage, lease = send(2**22)
        sharing.end_lease(lease)
        large.append(storage)
    assert sum(not storage.expired() for storage in large) <= 3
    assert not any(storage.expired() for storage, _ in small)
    for _, lease in small:
        sharing.end_lease(lease)


def test_memory_lasts_until_its_last_holder_lets_go_while_a_neighbour_lives():
    neighbour, original = torch.ones(1, device="cuda"), torch.full((10_000,), 3, device="cuda")
    _C.export_storage(neighbour.untyped_storage())
    size, handle = original.nbytes, _C.export_storage(original.untyped_storage())
    opened = _C.open_exported_storage(0, handle, size, b"")
    address = original.data_ptr()
    del original
    assert torch.empty(0, dtype=torch.long, device="cuda").set_(opened).unique().tolist() == [3]
    assert is_in_memory(address)
    del opened
    assert not is_in_memory(address) and neighbour.item() == 1
    with pytest.raises(RuntimeError, match="the process that sent it has exited"):
        _C.open_exported_storage(0, handle, size, b"")


@pytest.mark.parametrize(
    ("module", "call", "error"),
    [
        (_C, "export_storage", RuntimeError("the segments are used up")),
        (_C, "export_storage", torch.OutOfMemoryError("the memory is used up")),
        (tempfile, "mkstemp", OSError(errno.ENOSPC, "the disk is used up")),
    ],
    ids=["segments", "memory", "lease"],
)
def test_tensor_that_the_system_refuses_to_share_arrives_as_a_copy(
    monkeypatch, module, call, error
):
    def refuse(*arguments):
        raise error

    monkeypatch.setattr(module, call, refuse)
    sharing._warn_of_copies.cache_clear()
    with pytest.warns(UserWarning, match="used up.*sent as copies"):
        assert sent(torch.arange(3, device="cuda")).tolist() == [0, 1, 2]
