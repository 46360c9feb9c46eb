"""The waits of a device whose memory the CPU uses in place, behind real streams."""

import pickle
from multiprocessing.reduction import ForkingPickler

import torch
from torch import cuda

from tests.support.set_ups import under
from tests.vendors.sim.controls import waiting_for
from tests.vendors.sim.set_ups import ADDRESSABLE
from torch_dipu import _C

pytestmark = under(ADDRESSABLE)


def test_fallback_waits_for_the_stream():
    tensor = torch.ones(4, device="cuda")
    with waiting_for(cuda.current_stream()):
        tensor.cumsum(0)


def test_sharing_waits_for_every_stream():
    tensor = torch.ones(4, device="cuda")
    with waiting_for(cuda.Stream()):
        message = ForkingPickler.dumps(tensor)
    assert pickle.loads(message).tolist() == [1] * 4


def test_shared_memory_is_released_after_every_stream():
    storage = torch.ones(4, device="cuda").untyped_storage()
    _C.export_storage(storage)
    with waiting_for(cuda.Stream()):
        del storage


def test_sending_by_value_waits_for_every_stream():
    storage = torch.ones(4, device="cuda", dtype=torch.uint8).untyped_storage()
    with waiting_for(cuda.Stream()):
        assert _C.storage_bytes(storage) == b"\1" * 4
