"""The device's memory, as one launch of a kernel sees it.

A pointer that comes from an argument is not the device's address. It holds the number of a mirror
and an offset, so an access past the end of one tensor never lands in another. Only the elements
that the kernel loads are downloaded, and only those that it stores are uploaded, once it is done.
"""

import ctypes
import mmap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from torch_dipu import _C
from torch_dipu._triton.numbers import Array

_OFFSET_BITS = 44
_FIRST_TAG = 0xD0000  # The bits above the offset, for mirror 0. No device has such addresses.
_TAGS = 0x10000
_ORIGIN = 1 << (_OFFSET_BITS - 1)  # Pointers may stray below a tensor too.

_PAGE_BITS = 16
_KNOWN, _WRITTEN = 1, 3  # The states of a mirror's byte, which start as 0.
_MAP_NORESERVE = 0x4000


class KernelFault(RuntimeError):
    """What would stop the kernel on a GPU, or corrupt its memory."""


def pointer_to(mirror: int, offset: int = 0) -> int:
    return ((_FIRST_TAG + mirror) << _OFFSET_BITS) + _ORIGIN + offset


def _zeros(size: int) -> Array:
    """Only the pages that are touched take memory, so a mirror may be larger than the CPU's."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    return np.frombuffer(mmap.mmap(-1, size // 8 * 8 + 8, flags), np.uint8)


def _in_each_byte(state: int, size: int) -> int:
    return int.from_bytes(bytes([state]) * size, "little")


class _Mirror:
    """Of one storage. `device` is None for pinned memory. Elements are unsigned integers."""

    def __init__(self, device: int | None, address: int, size: int) -> None:
        self.device, self.address, self.size = device, address, size
        self._bytes, self._states = _zeros(size), _zeros(size)
        self._written_pages: set[int] = set()

    def read(self, places: Array, element: np.dtype[Any]) -> Array:
        values, states = self._bytes.view(element), self._states.view(element)
        known = _in_each_byte(_KNOWN, element.itemsize)
        is_missing = (states[places] & known) != known
        if is_missing.any():
            missing = np.unique(places[is_missing])
            kept = (states[missing] & known) * element.type(0xFF)
            values[missing] |= self._download(missing, element) & ~kept
            states[missing] |= known
        return values[places]

    def write(self, places: Array, values: Array) -> None:
        self._bytes.view(values.dtype)[places] = values
        self._states.view(values.dtype)[places] = _in_each_byte(_WRITTEN, values.itemsize)
        pages = places * values.itemsize >> _PAGE_BITS
        first = int(pages[0])
        self._written_pages.update([first] if (pages == first).all() else np.unique(pages).tolist())

    def upload(self) -> None:
        runs: list[list[int]] = []
        for page in sorted(self._written_pages):
            start = page << _PAGE_BITS
            is_written = self._states[start : start + (1 << _PAGE_BITS)] == _WRITTEN
            edges = np.flatnonzero(np.diff(is_written, prepend=False, append=False)) + start
            runs += np.stack([edges[::2], edges[1::2] - edges[::2]], axis=1).tolist()
        self._copy(True, self.address, self._bytes.ctypes.data, runs)

    def _download(self, places: Array, element: np.dtype[Any]) -> Array:
        """Through a buffer of its own, since a download may overwrite the gaps between runs."""
        offsets = (places - places[0]) * element.itemsize
        firsts = np.flatnonzero(np.diff(places, prepend=-2) != 1)
        lengths = np.diff(firsts, append=len(places)) * element.itemsize
        buffer = _zeros(int(offsets[-1]) + element.itemsize)
        source = self.address + int(places[0]) * element.itemsize
        self._copy(
            False, buffer.ctypes.data, source, np.stack([offsets[firsts], lengths], 1).tolist()
        )
        return buffer.view(element)[places - places[0]]

    def _copy(self, is_upload: bool, target: int, source: int, runs: list[list[int]]) -> None:
        if self.device is not None:
            return _C.copy_runs(self.device, is_upload, target, source, runs)
        torch.accelerator.current_stream().synchronize()
        for offset, length in runs:
            ctypes.memmove(target + offset, source + offset, length)


class Memory:
    """Pointers are arrays of uint64, of one dimension, without the lanes that are masked off."""

    def __init__(self, tensors: Sequence[torch.Tensor], names: Sequence[str]) -> None:
        """`pointer_to(i)` is the start of the storage of `tensors[i]`."""
        shared: dict[tuple[int | None, int, int], _Mirror] = {}
        self._mirrors: list[_Mirror] = []
        self._names = [f"the tensor '{name}'" for name in names]
        for tensor in tensors:
            storage = tensor.untyped_storage()
            key = (tensor.device.index, storage.data_ptr(), storage.nbytes())
            self._mirrors.append(shared.get(key) or shared.setdefault(key, _Mirror(*key)))

    def load(self, pointers: Array, dtype: np.dtype[Any]) -> Array:
        element = np.dtype(f"u{dtype.itemsize}")
        values = np.empty(len(pointers), element)
        for mirror, lanes, places in self._parts(pointers, element, "reads"):
            values[lanes] = mirror.read(places, element)
        return values.view(dtype)

    def store(self, pointers: Array, values: Array) -> None:
        element = np.dtype(f"u{values.itemsize}")
        for mirror, lanes, places in self._parts(pointers, element, "writes"):
            mirror.write(places, values.view(element)[lanes])

    def upload(self) -> None:
        for mirror in dict.fromkeys(self._mirrors):
            mirror.upload()

    def addresses_of(self, pointers: Array) -> Array:
        """The device's own, as `data_ptr` gives them. It takes any shape."""
        addresses = pointers.copy()
        for number, mirror in enumerate(self._mirrors):
            lanes = pointers >> _OFFSET_BITS == _FIRST_TAG + number
            addresses[lanes] += np.uint64((mirror.address - pointer_to(number)) % 2**64)
        return addresses

    def _parts(
        self, pointers: Array, element: np.dtype[Any], verb: str
    ) -> Iterator[tuple[_Mirror, Any, Array]]:
        """Each mirror that is reached, the lanes that reach it, and their elements' places."""
        if len(pointers) == 0:
            return
        low, high = int(pointers.min()), int(pointers.max())
        number = (low >> _OFFSET_BITS) - _FIRST_TAG
        if 0 <= number < _TAGS and low >> _OFFSET_BITS == high >> _OFFSET_BITS:
            yield self._mirrors[number], slice(None), self._places(number, pointers, element, verb)
            return
        pointers = self._tagged(pointers, verb)
        tags = pointers >> _OFFSET_BITS
        for tag in np.unique(tags).tolist():
            number, lanes = tag - _FIRST_TAG, tags == tag
            yield self._mirrors[number], lanes, self._places(number, pointers[lanes], element, verb)

    def _places(self, number: int, pointers: Array, element: np.dtype[Any], verb: str) -> Array:
        offsets = (pointers - np.uint64(pointer_to(number))).view(np.int64)
        size, name = self._mirrors[number].size, self._names[number]
        is_outside = offsets.view(np.uint64) >= max(size - element.itemsize + 1, 0)
        if is_outside.any():
            raise KernelFault(
                f"it {verb} out of bounds, at byte {offsets[is_outside][0]} of {name}, whose "
                f"storage has {size} bytes. Mask the access, or check the sizes and strides."
            )
        places, remainders = np.divmod(offsets, element.itemsize)
        if remainders.any():
            raise KernelFault(f"it {verb} {name} at an address that is not aligned for the dtype.")
        return np.asarray(places)

    def _tagged(self, pointers: Array, verb: str) -> Array:
        """Replaces the device's addresses, which a kernel gets from integers, by mirrors'."""
        pointers = pointers.copy()
        while (is_raw := (pointers >> _OFFSET_BITS) - np.uint64(_FIRST_TAG) >= _TAGS).any():
            number = self._mirror_at(int(pointers[is_raw][0]), verb)
            offsets = pointers - np.uint64(self._mirrors[number].address)
            lanes = is_raw & (offsets < self._mirrors[number].size)
            pointers[lanes] = offsets[lanes] + np.uint64(pointer_to(number))
        return pointers

    def _mirror_at(self, address: int, verb: str) -> int:
        for number, mirror in enumerate(self._mirrors):
            if 0 <= address - mirror.address < mirror.size:
                return number
        for device in filter(_C.is_device_in_use, range(_C.device_count())):
            start, size = _C.allocation_at(device, address) or (0, 0)
            if address - start < size:
                self._mirrors.append(_Mirror(device, start, size))
                self._names.append(f"the tensor at {start:#x}")
                return len(self._mirrors) - 1
        raise KernelFault(f"it {verb} the address {address:#x}, where the device has no tensor.")
