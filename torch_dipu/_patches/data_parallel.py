"""The copies between devices that nn.DataParallel and torch.cuda.comm are written over."""

import contextlib
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_dipu._patches.replacement import Replacement, primitives
from torch_dipu._runtime.identity import DEVICE_TYPE, is_ours

_Streams = Sequence[torch.cuda.Stream | None] | None


def _device(index: int) -> torch.device:
    if index < 0:
        raise RuntimeError(f"Expected non-negative device index, but got {index}.")
    return torch.device(DEVICE_TYPE, index)


# The checks below begin with CUDA's words, which callers match.


def _check_all_on_devices(role: str, tensors: Sequence[Tensor]) -> None:
    for position, tensor in enumerate(tensors):
        if not is_ours(tensor.device):
            raise RuntimeError(
                f"Expected all {role} tensors to be CUDA tensors, but {role} tensor at index "
                f"{position} is on {tensor.device}."
            )


def _resized(tensor: Tensor, dim: int, size: int) -> list[int]:
    shape = list(tensor.shape)
    shape[dim] = size
    return shape


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [tensor.to(_device(index)) for index in devices]


def _broadcast_out(tensor: Tensor, out: Sequence[Tensor]) -> list[Tensor]:
    _check_all_on_devices("output", out)
    for position, destination in enumerate(out):
        if destination.shape != tensor.shape:
            raise RuntimeError(
                f"Expected all output tensors to have same shape as the source {list(tensor.shape)}"
                f", but the one at index {position} has {list(destination.shape)}."
            )
    return [destination.copy_(tensor) for destination in out]


def _broadcast_coalesced(
    tensors: Sequence[Tensor], devices: Sequence[int], buffer_size: int
) -> list[list[Tensor]]:
    if any(tensor.get_device() != devices[0] for tensor in tensors):
        raise RuntimeError(f"All tensors must be on devices[0]: {devices[0]}")
    copies = [[t.detach().to(_device(index), copy=True) for t in tensors] for index in devices[1:]]
    return [list(tensors), *copies]


def _on_stream(
    streams: _Streams, position: int, device: torch.device
) -> contextlib.AbstractContextManager[object]:
    stream = streams[position] if streams and position < len(streams) else None
    if stream is not None and stream.device_index != device.index:
        raise RuntimeError(
            f"Expected the device associated with the stream at index {position} to be {device}, "
            f"but it is {stream.device}."
        )
    return torch.cuda.stream(stream)


def _scatter(
    tensor: Tensor,
    devices: Sequence[int],
    chunk_sizes: Sequence[int] | None,
    dim: int,
    streams: _Streams,
) -> list[Tensor]:
    if not devices:
        raise RuntimeError("Expected at least one device to scatter to.")
    if chunk_sizes is not None and len(chunk_sizes) != len(devices):
        raise RuntimeError(
            f"Expected devices and chunk_sizes to be of same length, but got {len(chunk_sizes)} "
            f"chunk sizes for {len(devices)} devices."
        )
    chunks = list(
        tensor.split(list(chunk_sizes), dim) if chunk_sizes else tensor.chunk(len(devices), dim)
    )
    for position, index in enumerate(devices[: len(chunks)]):
        if index != tensor.get_device():  # So -1 leaves a CPU tensor's chunk where it is.
            with _on_stream(streams, position, _device(index)):
                chunks[position] = chunks[position].to(_device(index), non_blocking=True)
    return chunks


def _scatter_out(
    tensor: Tensor, out: Sequence[Tensor], dim: int, streams: _Streams
) -> list[Tensor]:
    if not out:
        raise RuntimeError("Expected at least one output tensor to scatter to.")
    _check_all_on_devices("output", out)
    whole = tensor.size(dim)
    for position, part in enumerate(out):
        if part.dim() != tensor.dim() or _resized(part, dim, whole) != list(tensor.shape):
            raise RuntimeError(
                f"Output tensor at index {position} has incorrect shape {list(part.shape)}: it may "
                f"differ from the source's {list(tensor.shape)} only in dimension {dim}."
            )
    sizes = [part.size(dim) for part in out]
    if sum(sizes) != whole:
        raise RuntimeError(
            f"Total size for output tensors along scatter dim {dim % tensor.dim()} does not match "
            f"the source's: it is {sum(sizes)}, not {whole}."
        )
    for position, (part, chunk) in enumerate(zip(out, tensor.split(sizes, dim), strict=True)):
        with _on_stream(streams, position, part.device):
            part.copy_(chunk, non_blocking=True)
    return list(out)


def _gathered_shape(tensors: Sequence[Tensor], dim: int) -> list[int]:
    if not tensors:
        raise RuntimeError("Expected at least one tensor to gather from.")
    _check_all_on_devices("input", tensors)
    first = tensors[0]
    for position, part in enumerate(tensors):
        if part.dim() != first.dim():
            raise RuntimeError(
                "Expected all input tensors to have the same number of dimensions, but the one at "
                f"index {position} has {part.dim()} and the first has {first.dim()}."
            )
        if _resized(part, dim, first.size(dim)) != list(first.shape):
            raise RuntimeError(
                f"Input tensor at index {position} has invalid shape {list(part.shape)}: it may "
                f"differ from the first's {list(first.shape)} only in dimension {dim}."
            )
    return _resized(first, dim, sum(part.size(dim) for part in tensors))


def _gather(tensors: Sequence[Tensor], dim: int, destination: int | None) -> Tensor:
    """The result has the first tensor's dtype. -1 is the CPU."""
    _gathered_shape(tensors, dim)
    device = torch.device("cpu" if destination == -1 else DEVICE_TYPE)
    if destination is not None and destination != -1:
        device = _device(destination)
    return torch.cat([tensor.to(device, tensors[0].dtype) for tensor in tensors], dim)


def _gather_out(tensors: Sequence[Tensor], out: Tensor, dim: int) -> Tensor:
    if list(out.shape) != (shape := _gathered_shape(tensors, dim)):
        raise RuntimeError(f"Expected out tensor to have shape {shape}, not {list(out.shape)}.")
    chunks = out.split([tensor.size(dim) for tensor in tensors], dim)
    for chunk, tensor in zip(chunks, tensors, strict=True):
        chunk.copy_(tensor)
    return out


REPLACEMENTS = [
    *primitives(
        _broadcast=_broadcast,
        _broadcast_out=_broadcast_out,
        _broadcast_coalesced=_broadcast_coalesced,
        _scatter=_scatter,
        _scatter_out=_scatter_out,
        _gather=_gather,
        _gather_out=_gather_out,
    ),
    Replacement(
        "torch.cuda.nccl.is_available", lambda tensors: False, "Sums must go by plain copies."
    ),
]
