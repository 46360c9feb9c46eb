"""Copy nests of tensors between devices, keeping everything that a kernel can observe."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

ROW_COMPRESSED = (torch.sparse_csr, torch.sparse_bsr)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, PackedSequence):
        data, batch_sizes, *order = tree  # `batch_sizes` lives on the CPU.
        return PackedSequence(function(data), batch_sizes, *map(function, order))
    if isinstance(tree, torch.Size):
        return tree
    if isinstance(tree, (list, tuple)):
        items = [map_leaves(function, item) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in tree.items()}
    return function(tree)


def map_tensors(function: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    return map_leaves(lambda leaf: function(leaf) if torch.is_tensor(leaf) else leaf, tree)


def leaves_of(tree: Any) -> list[Any]:
    if isinstance(tree, PackedSequence):
        return [tree.data, tree.sorted_indices, tree.unsorted_indices]
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, (list, tuple)):
        return [leaf for item in tree for leaf in leaves_of(item)]
    return [tree]


def tensors_of(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves_of(tree) if torch.is_tensor(leaf)]


def described(arguments: Arguments) -> str:
    """In one short line, with each tensor's dtype and shape."""

    def describe(leaf: Any) -> Any:
        if not torch.is_tensor(leaf):
            return leaf
        return f"{str(leaf.dtype).removeprefix('torch.')}{list(leaf.shape)}"

    args, kwargs = map_leaves(describe, arguments)
    parts = [*map(str, args), *(f"{name}={value}" for name, value in kwargs.items())]
    return ", ".join(parts).replace("'", "")[:300]


def parts_of(sparse: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The index tensors of a sparse tensor, then its values."""
    if sparse.is_sparse:
        return sparse._indices(), sparse._values()
    if sparse.layout in ROW_COMPRESSED:
        return sparse.crow_indices(), sparse.col_indices(), sparse.values()
    return sparse.ccol_indices(), sparse.row_indices(), sparse.values()


def gradients(outputs: Any, inputs: Any) -> Any:
    """Of `inputs`, for fixed and uneven gradients of `outputs`."""
    outputs = [tensor for tensor in tensors_of(outputs) if tensor.requires_grad]
    inputs = [tensor for tensor in tensors_of(inputs) if tensor.requires_grad]
    if not outputs or not inputs:
        return []
    outputs = [each if each.layout == torch.strided else each.to_dense() for each in outputs]
    seeds = []
    for output in outputs:
        ramp = torch.arange(output.numel()).mul_(5).remainder_(16).sub(6.5).div_(8)
        ramp = torch.complex(ramp, 1 - ramp) if output.is_complex() else ramp
        seeds.append(ramp.view(output.shape).to(output.dtype).to(output.device))
    # Gradients may share memory or not, as they please.
    return map_tensors(torch.clone, torch.autograd.grad(outputs, inputs, seeds, allow_unused=True))


class Copier:
    """Copies whole storages, so strides, offsets and overlaps survive, as does tensor identity.

    With None for the device, each tensor stays on its own.
    """

    def __init__(self, device: str | None, keep_requires_grad: bool = False) -> None:
        self._device = device
        self._keep_requires_grad = keep_requires_grad
        self._storages: dict[torch.UntypedStorage, torch.UntypedStorage] = {}
        self._tensors: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def __call__(self, tree: Any) -> Any:
        return map_leaves(self._copy_leaf, tree)

    def _copy_leaf(self, leaf: Any) -> Any:
        if isinstance(leaf, (str, torch.device)) and str(leaf).partition(":")[0] in ("cpu", "cuda"):
            return self._device or leaf
        if not torch.is_tensor(leaf):
            return leaf
        if id(leaf) not in self._tensors:
            is_dense = leaf.layout == torch.strided
            copy = self._copy_dense(leaf) if is_dense else self._copy_sparse(leaf.detach())
            if self._keep_requires_grad and leaf.requires_grad:
                copy.requires_grad_()
            self._tensors[id(leaf)] = leaf, copy  # Holding `leaf` keeps its id unique.
        return self._tensors[id(leaf)][1]

    def _copy_dense(self, tensor: torch.Tensor) -> torch.Tensor:
        storage, device = tensor.untyped_storage(), self._device or tensor.device
        if storage not in self._storages:
            as_bytes = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
            self._storages[storage] = as_bytes.to(device, copy=True).untyped_storage()
        copy = torch.empty(0, dtype=tensor.dtype, device=device)
        copy.set_(self._storages[storage], tensor.storage_offset(), tensor.shape, tensor.stride())
        if tensor.is_conj():
            copy = copy.conj()
        return torch._neg_view(copy) if tensor.is_neg() else copy

    def _copy_sparse(self, tensor: torch.Tensor) -> torch.Tensor:
        parts = [self._copy_dense(part) for part in parts_of(tensor)]
        if tensor.is_sparse:
            indices, values = parts
            return torch.sparse_coo_tensor(
                indices, values, tensor.shape, is_coalesced=tensor.is_coalesced()
            )
        starts, indices, values = parts
        return torch.sparse_compressed_tensor(
            starts,
            indices,
            values,
            tensor.shape,
            layout=tensor.layout,
            device=self._device or tensor.device,
        )
