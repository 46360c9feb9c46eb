"""Reading the values of tensors of any kind."""

import ctypes

import torch

from op_tools._base.devices import CPU

_INTEGER_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_storage_id = torch._C._storage_id  # type: ignore[attr-defined]
# Several times as fast as `torch.equal`, and most of what autocompare sees is equal.
_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


def is_ordinary(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_quantized


def cpu_copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to(CPU, copy=True)


def plain_values(tensor: torch.Tensor) -> torch.Tensor:
    """A dense CPU tensor with no graph. It may be `tensor`'s own memory."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    if not tensor.is_cpu:
        tensor = tensor.cpu()
    if tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    elif tensor.is_quantized:
        tensor = tensor.dequantize()
    return tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor


def have_same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    """For ordinary tensors on one device. Unlike `torch.equal`, it takes a NaN for itself."""
    if first.dtype != second.dtype or first.shape != second.shape:
        return False
    return are_identical(first.resolve_conj().resolve_neg(), second.resolve_conj().resolve_neg())


def are_identical(first: torch.Tensor, second: torch.Tensor) -> bool:
    """`have_same_bits`, for tensors of one dtype and shape with no conjugation left pending."""
    if first.is_cpu and first.is_contiguous() and second.is_contiguous():
        addresses = first.data_ptr(), second.data_ptr()
        if all(addresses):
            return _memcmp(*addresses, first.nbytes) == 0
    if first.is_complex():
        first, second = torch.view_as_real(first), torch.view_as_real(second)
    bits = _INTEGER_OF_SIZE[first.element_size()]
    return torch.equal(first.detach().view(bits), second.detach().view(bits))


def storage_id(tensor: torch.Tensor) -> int:
    """Equal for tensors that share memory."""
    return _storage_id(tensor) if tensor.layout is torch.strided else id(tensor)


def overlaps_another(written: list[torch.Tensor], tensors: list[torch.Tensor]) -> bool:
    """Whether one of `written` may have elements in common with another of `tensors`."""
    ids = set(map(id, written))
    spans = sorted((*_span(t), id(t) in ids) for t in tensors if is_ordinary(t) and t.numel())
    storage, any_end, written_end = None, 0, 0
    for owner, start, end, is_written in spans:
        if owner != storage:
            storage, any_end, written_end = owner, 0, 0
        if start < (any_end if is_written else written_end):
            return True
        any_end = max(any_end, end)
        written_end = max(written_end, end) if is_written else written_end
    return False


def _span(tensor: torch.Tensor) -> tuple[int, int, int]:
    first, width = int(tensor.storage_offset()), tensor.element_size()
    reach = sum(step * (size - 1) for step, size in zip(tensor.stride(), tensor.shape, strict=True))
    return storage_id(tensor), first * width, (first + reach + 1) * width


def version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def laid_out(tensor: torch.Tensor, stride: tuple[int, ...]) -> torch.Tensor:
    """A differentiable copy with these strides, or a dense one if their elements would overlap."""
    extent = 1
    for step, size in sorted(zip(stride, tensor.shape, strict=True)):
        if size > 1 and step < extent:
            return tensor.clone()
        extent += step * max(size - 1, 0)
    return tensor.new_empty_strided(tensor.shape, stride).copy_(tensor)
