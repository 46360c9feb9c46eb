"""torch.cuda.comm refuses what CUDA's refuses, before it copies anything."""

import pytest
import torch
from torch.cuda import comm


def on(index, *shape):
    return torch.zeros(shape, device="cpu" if index is None else index)


BAD_CALLS = {
    "output tensor at index 1 is on cpu": lambda x: comm.broadcast(x, out=[on(0, 4), on(None, 4)]),
    "same shape as the source": lambda x: comm.broadcast(x, out=[on(0, 1, 4)]),
    "non-negative device index": lambda x: comm.scatter(x, [0, -1]),
    "at least one device": lambda x: comm.scatter(x, []),
    "of same length": lambda x: comm.scatter(x, [0, 1], [4]),
    "at least one output": lambda x: comm.scatter(x, out=[]),
    "output tensor at index 0 is on cpu": lambda x: comm.scatter(x, out=[on(None, 4)]),
    "index 1 has incorrect shape": lambda x: comm.scatter(x, out=[on(0, 2), on(1, 2, 1)]),
    "it is 3, not 4": lambda x: comm.scatter(x, dim=-1, out=[on(0, 2), on(1, 1)]),
    "stream at index 1": lambda x: comm.scatter(x, [0, 1], streams=[torch.cuda.Stream(0)] * 2),
    "at least one tensor": lambda x: comm.gather([]),
    "input tensor at index 0 is on cpu": lambda x: comm.gather([x.cpu(), x]),
    "same number of dimensions": lambda x: comm.gather([x, on(1, 0, 0)]),
    "index 1 has invalid shape": lambda x: comm.gather([x[None], on(1, 1, 1)], out=on(0, 2, 4)),
    r"out tensor to have shape \[8\]": lambda x: comm.gather([x, x], out=on(0, 9)),
}


@pytest.mark.parametrize("words", BAD_CALLS)
def test_bad_call_is_a_runtime_error(words):
    with pytest.raises(RuntimeError, match=words):
        BAD_CALLS[words](on(0, 4))


def test_gather_has_the_first_dtype_and_goes_to_the_current_device():
    with torch.cuda.device(1):
        gathered = comm.gather([on(0, 2).half(), on(1, 3)])
    assert (gathered.dtype, gathered.shape, gathered.device.index) == (torch.half, (5,), 1)


def test_scatter_leaves_a_cpu_chunk_for_the_device_minus_one():
    assert [each.device.type for each in comm.scatter(on(None, 4), [-1, 1])] == ["cpu", "cuda"]
