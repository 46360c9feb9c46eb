import pytest
import torch
from torch.cuda import comm


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: torch.ones(1, device="cuda:2"),
        lambda: torch.empty(0, device="cuda:100"),
        lambda: torch.ones(1).to(2),
        lambda: torch.tensor([1], device=2),
        lambda: torch.tril_indices(2, 2, device="cuda:2"),
        lambda: torch.ones(2).to_sparse().cuda(2),
        lambda: torch.cuda.set_device(2),
        lambda: torch.cuda.synchronize(2),
        lambda: torch.cuda.Stream(device=2),
        lambda: torch.cuda.current_stream(2),
        lambda: torch.accelerator.set_device_index(2),
        lambda: torch.UntypedStorage(4, device="cuda:2"),
    ],
)
def test_index_out_of_range_raises_cudas_error(attempt):
    with pytest.raises(torch.AcceleratorError, match="CUDA error: invalid device ordinal"):
        attempt()
    assert torch.cuda.current_device() == 0


def test_properties():
    first, second = map(torch.cuda.get_device_properties, range(2))
    assert (first.major, first.minor) == (8, 0)
    assert first.uuid != second.uuid
    assert torch.cuda.can_device_access_peer(0, 1)
    assert not torch.cuda.can_device_access_peer(0, 0)
    with pytest.raises(AssertionError, match="Invalid device id"):
        torch.cuda.get_device_properties(2)


def test_scatter_then_gather_gives_the_tensor_back():
    whole = torch.arange(10.0).view(2, 5)
    parts = comm.scatter(whole, [1, 0], chunk_sizes=[2, 3], dim=1)
    assert [(part.device.index, part.size(1)) for part in parts] == [(1, 2), (0, 3)]
    assert torch.equal(comm.gather(parts, dim=1, destination="cpu"), whole)

    comm.scatter(whole + 1, dim=1, out=parts)
    gathered = comm.gather(parts, dim=1, out=torch.empty(2, 5, device="cuda:1"))
    assert torch.equal(gathered.cpu(), whole + 1)
    with pytest.raises(RuntimeError, match=r"to have shape \[2, 5\]"):
        comm.gather(parts, dim=1, out=torch.empty(3, 5))


def test_broadcast_and_reduce():
    source = torch.arange(3.0, device="cuda")
    copies = comm.broadcast(source, [0, 1])
    assert copies[0] is source
    assert comm.reduce_add(copies, destination=1).tolist() == [0, 2, 4]
    assert comm.broadcast(source + 1, out=copies[1:])[0].tolist() == [1, 2, 3]


def test_legacy_types_still_say_that_they_are_cudas():
    assert torch.cuda.FloatTensor([1]).is_cuda
    with pytest.raises(TypeError):
        torch.cuda.FloatTensor("text")
    assert torch.cuda.FloatTensor.is_cuda
    assert torch.cuda.FloatStorage([1, 2]).device == torch.device("cuda:0")
