import copy
import io
import itertools
import pickle

import numpy as np
import pytest
import torch


def test_construction():
    assert torch.UntypedStorage(device="cuda").nbytes() == 0
    sized = torch.UntypedStorage(np.int64(12), device=1)
    assert (sized.nbytes(), sized.device) == (12, torch.device("cuda:1"))
    assert torch.UntypedStorage([1, 2, 255], device="cuda").tolist() == [1, 2, 255]
    assert torch.UntypedStorage(3).device == torch.UntypedStorage(3, device="cpu").device
    with pytest.raises(RuntimeError, match="negative size"):
        torch.UntypedStorage(-1, device="cuda")


def test_resize_keeps_contents_and_device():
    tensor = torch.arange(4, dtype=torch.uint8, device="cuda:1")
    storage = tensor.untyped_storage().resize_(1 << 22)
    assert (storage.nbytes(), storage.device) == (1 << 22, tensor.device)
    assert tensor.tolist() == [0, 1, 2, 3]
    assert tensor.resize_(1 << 23)[:4].tolist() == [0, 1, 2, 3]


def test_tensor_whose_storage_was_freed_raises_until_it_is_back():
    tensor = torch.ones(1000, device="cuda")
    tensor.untyped_storage().resize_(0)
    for use in (torch.sum, torch.Tensor.cpu, torch.clone):
        with pytest.raises(RuntimeError, match="storage freed or resized"):
            use(tensor)
    tensor.untyped_storage().resize_(4000)
    assert tensor.fill_(2).sum().item() == 2000


def test_set_shares_grows_and_keeps_to_one_device():
    source = torch.arange(4.0, device="cuda")
    view = torch.empty(0, device="cuda").set_(source.untyped_storage(), 2, (4,), (1,))
    assert source.untyped_storage().nbytes() == 24
    assert view[:2].tolist() == [2, 3]
    assert view.set_().untyped_storage().device == source.device
    with pytest.raises(RuntimeError, match="different device"):
        view.set_(torch.ones(2, device="cuda:1"))


def test_copies_are_independent():
    original = torch.arange(3.0, device="cuda:1")
    for duplicate in (
        copy.deepcopy(original),
        pickle.loads(pickle.dumps(original)),
        original._lazy_clone(),
    ):
        assert duplicate.add_(duplicate).tolist() == [0, 2, 4]
        assert duplicate.device == original.device
        assert original.tolist() == [0, 1, 2]


@pytest.mark.parametrize("place", ["cuda:0", "cuda:1", "pinned"])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_every_side_of_a_lazy_clone_can_be_written(place, order):
    whole = torch.arange(6.0)
    whole = whole.pin_memory() if place == "pinned" else whole.to(place)
    sides = [whole[1::2], whole[1::2]._lazy_clone()]
    sides.append(sides[1]._lazy_clone())
    for index in order:
        sides[index].add_(10 * (index + 1))
    assert [side.tolist() for side in sides] == [[11, 13, 15], [21, 23, 25], [31, 33, 35]]
    assert {(s.untyped_storage().device, s.stride(), s.storage_offset()) for s in sides} == {
        (whole.device, (2,), 1)
    }


def test_lazy_clone_can_be_resized_sent_and_differentiated():
    original = torch.ones(2, device="cuda")
    grown, shared = original._lazy_clone(), original._lazy_clone()
    assert grown.resize_(1000)[:2].add_(1).tolist() == [2, 2]
    shared.untyped_storage()._share_cuda_()
    assert shared.add_(2).tolist() == [3, 3]
    original.requires_grad_()._lazy_clone().mul_(5).sum().backward()
    assert (original.tolist(), original.grad.tolist()) == ([1, 1], [5, 5])
    assert torch.tensor([1j], device="cuda").conj()._lazy_clone().tolist() == [-1j]


def test_dlpack_round_trip_shares_memory():
    original = torch.zeros(3, device="cuda")
    torch.from_dlpack(original).add_(1)
    assert original.tolist() == [1, 1, 1]


def test_checkpoint_that_says_dipu_loads_as_cuda(monkeypatch):
    file = io.BytesIO()
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "dipu:1")
        torch.save(torch.arange(3), file)
    file.seek(0)
    loaded = torch.load(file)
    assert (loaded.device, loaded.tolist()) == (torch.device("cuda:1"), [0, 1, 2])


def test_new_memory_is_filled_in_deterministic_mode():
    torch.use_deterministic_algorithms(True)
    try:
        assert torch.empty(3, device="cuda").isnan().all()
        assert torch.zeros(1, device="cuda").resize_(3).isnan().tolist() == [False, True, True]
    finally:
        torch.use_deterministic_algorithms(False)
