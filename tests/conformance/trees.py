"""Copy nests of tensors between devices, keeping everything that a kernel can observe."""

import torch
from torch.nn.utils.rnn import PackedSequence

ROW_COMPRESSED = (torch.sparse_csr, torch.sparse_bsr)


def map_leaves(function, tree):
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


def map_tensors(function, tree):
    return map_leaves(lambda leaf: function(leaf) if torch.is_tensor(leaf) else leaf, tree)


def leaves_of(tree):
    if isinstance(tree, PackedSequence):
        return [tree.data, tree.sorted_indices, tree.unsorted_indices]
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, (list, tuple)):
        return [leaf for item in tree for leaf in leaves_of(item)]
    return [tree]


def tensors_of(tree):
    return [leaf for leaf in leaves_of(tree) if torch.is_tensor(leaf)]


def parts_of(sparse):
    """The index tensors of a sparse tensor, then its values."""
    if sparse.is_sparse:
        return sparse._indices(), sparse._values()
    if sparse.layout in ROW_COMPRESSED:
        return sparse.crow_indices(), sparse.col_indices(), sparse.values()
    return sparse.ccol_indices(), sparse.row_indices(), sparse.values()


class OnCpu:
    """Marks an argument that CUDA, too, wants on the CPU."""

    def __init__(self, value):
        self.value = value


class Copier:
    """Copies whole storages, so strides, offsets and overlaps survive, as does tensor identity."""

    def __init__(self, device, keep_requires_grad=False):
        self._device = device
        self._keep_requires_grad = keep_requires_grad
        self._storages = {}
        self._tensors = {}

    def __call__(self, tree):
        return map_leaves(self._copy_leaf, tree)

    def _copy_leaf(self, leaf):
        if isinstance(leaf, OnCpu):
            return leaf.value
        if isinstance(leaf, (str, torch.device)) and str(leaf).partition(":")[0] in ("cpu", "cuda"):
            return self._device
        if not torch.is_tensor(leaf):
            return leaf
        if id(leaf) not in self._tensors:
            is_dense = leaf.layout == torch.strided
            copy = self._copy_dense(leaf) if is_dense else self._copy_sparse(leaf.detach())
            if self._keep_requires_grad and leaf.requires_grad:
                copy.requires_grad_()
            self._tensors[id(leaf)] = leaf, copy  # Holding `leaf` keeps its id unique.
        return self._tensors[id(leaf)][1]

    def _copy_dense(self, tensor):
        storage = tensor.untyped_storage()
        if storage not in self._storages:
            as_bytes = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
            self._storages[storage] = as_bytes.to(self._device, copy=True).untyped_storage()
        copy = torch.empty(0, dtype=tensor.dtype, device=self._device)
        copy.set_(self._storages[storage], tensor.storage_offset(), tensor.shape, tensor.stride())
        if tensor.is_conj():
            copy = copy.conj()
        return torch._neg_view(copy) if tensor.is_neg() else copy

    def _copy_sparse(self, tensor):
        parts = [self._copy_dense(part) for part in parts_of(tensor)]
        if tensor.is_sparse:
            return torch.sparse_coo_tensor(*parts, tensor.shape, is_coalesced=tensor.is_coalesced())
        return torch.sparse_compressed_tensor(
            *parts, tensor.shape, layout=tensor.layout, device=self._device
        )
