"""Faults that end the device's use, so test_faults.py gives each a process of its own."""

import pytest
import torch
import torch.nn.functional as F
from torch import cuda

import torch_dipu  # noqa: F401
from tests.vendors.ascend.controls import calls, held, queue_fault

WAITS = {
    "device": lambda x, event: cuda.synchronize(),
    "stream": lambda x, event: cuda.current_stream().synchronize(),
    "event": lambda x, event: event.synchronize(),
    "copy": lambda x, event: x.cpu(),
}


def fault_on_a_side_stream(wait):
    weights, side, main = torch.ones(2).cuda(), cuda.Stream(), cuda.current_stream()
    with held(side):
        queue_fault(side)
        main.wait_stream(side)
        weights.sub_(1)
        stepped = main.record_event()
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"device is lost.*507035.*a planned vector core"):
            WAITS[wait](weights, stepped)
    assert torch.ones(1, device="cuda:1").item() == 1


# Each uses a 4 x 4 tensor, with the first index that is below its range and the first above it.
INDEXERS = {
    "embedding": (lambda x, i: F.embedding(i, x), -1, "embedding"),
    "embedding, int32": (lambda x, i: F.embedding(i.int(), x), -1, "embedding"),
    "cross_entropy": (lambda x, i: F.cross_entropy(x[:2], i), -1, "ignore_index"),
    "gather": (lambda x, i: x[0].gather(0, i), -1, "gather"),
    "scatter": (lambda x, i: x[0].scatter(0, i, x[1]), -1, "scatter"),
    "scatter_, a number": (lambda x, i: x[0].scatter_(0, i, 2), -1, "scatter"),
    "scatter_add": (lambda x, i: x[0].scatter_add(0, i, x[1]), -1, "scatter"),
    "index_select": (lambda x, i: x.index_select(1, i), -1, "index_select"),
    "index": (lambda x, i: x[i * 0, i], -5, "indices"),
    "index_put": (lambda x, i: x.index_put_((i,), x[0].clone()), -5, "indices"),
}


def index_out_of_range(name, is_above):
    use, below, words = INDEXERS[name]
    x = torch.ones(4, 4).cuda()
    use(x, torch.tensor([below + 1, 3]).cuda())
    cuda.synchronize()
    indices = torch.tensor([0, 4 if is_above else below]).cuda()
    before = calls()
    use(x, indices)
    assert not [each for each in calls() - before if "Synchronize" in each or "Query" in each]
    for wait in WAITS.values():
        with pytest.raises(RuntimeError, match=f"device-side assert triggered.*{words}"):
            wait(x, cuda.current_stream().record_event())
