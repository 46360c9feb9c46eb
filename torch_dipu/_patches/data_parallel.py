"""The copies between devices that nn.DataParallel and torch.cuda.comm are written over."""

import contextlib
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_dipu._patches.replacement import Replacement, primitives
from torch_dipu._runtime.identity import DEVICE_TYPE

_Streams = Sequence[torch.cuda.Stream | None] | None


def _device(index: int) -> torch.device:
    return torch.device("cpu") if index < 0 else torch.device(DEVICE_TYPE, index)


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [tensor.to(_device(index)) for index in devices]


def _broadcast_out(tensor: Tensor, out: Sequence[Tensor]) -> list[Tensor]:
    _check_shapes("broadcast", out, [tensor] * len(out))
    return [destination.copy_(tensor) for destination in out]


def _broadcast_coalesced(
    tensors: Sequence[Tensor], devices: Sequence[int], buffer_size: int
) -> list[list[Tensor]]:
    if any(tensor.device != _device(devices[0]) for tensor in tensors):
        raise RuntimeError(f"All tensors must be on devices[0]: {devices[0]}")
    copies = [[t.detach().to(_device(index), copy=True) for t in tensors] for index in devices[1:]]
    return [list(tensors), *copies]


def _on_stream(streams: _Streams, position: int) -> contextlib.AbstractContextManager[object]:
    stream = streams[position] if streams and position < len(streams) else None
    return torch.cuda.stream(stream)


def _scatter(
    tensor: Tensor,
    devices: Sequence[int],
    chunk_sizes: Sequence[int] | None,
    dim: int,
    streams: _Streams,
) -> list[Tensor]:
    if chunk_sizes is not None and len(chunk_sizes) != len(devices):
        raise RuntimeError(f"Got {len(chunk_sizes)} chunk sizes for {len(devices)} devices.")
    chunks = (
        tensor.split(list(chunk_sizes), dim) if chunk_sizes else tensor.chunk(len(devices), dim)
    )
    scattered = []
    for position, (chunk, index) in enumerate(zip(chunks, devices, strict=False)):
        with _on_stream(streams, position):
            scattered.append(chunk.to(_device(index), non_blocking=True))
    return scattered


def _scatter_out(
    tensor: Tensor, out: Sequence[Tensor], dim: int, streams: _Streams
) -> list[Tensor]:
    chunks = tensor.split([destination.size(dim) for destination in out], dim)
    _check_shapes("scatter", out, chunks)
    for position, (destination, chunk) in enumerate(zip(out, chunks, strict=True)):
        with _on_stream(streams, position):
            destination.copy_(chunk, non_blocking=True)
    return list(out)


def _gather(tensors: Sequence[Tensor], dim: int, destination: int | None) -> Tensor:
    device = torch.device(DEVICE_TYPE) if destination is None else _device(destination)
    return torch.cat([tensor.to(device) for tensor in tensors], dim)


def _gather_out(tensors: Sequence[Tensor], out: Tensor, dim: int) -> Tensor:
    chunks = out.split([tensor.size(dim) for tensor in tensors], dim)
    _check_shapes("gather", chunks, tensors)
    for chunk, tensor in zip(chunks, tensors, strict=True):
        chunk.copy_(tensor)
    return out


def _check_shapes(action: str, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
    for output, source in zip(outputs, inputs, strict=True):
        if output.shape != source.shape:
            raise RuntimeError(
                f"Cannot {action} a tensor of shape {list(source.shape)} into one of shape "
                f"{list(output.shape)}."
            )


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
