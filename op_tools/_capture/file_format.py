"""The files of a capture. They are ditorch's, with further keys that a rerun uses."""

import io
import json
import numbers
import pickle
import re
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from op_tools._base.describe import describe_arguments
from op_tools._base.devices import CPU, as_device
from op_tools._base.tensors import is_ordinary, laid_out
from op_tools._base.trees import (
    Args,
    Kwargs,
    is_tensor,
    leaves,
    map_leaves,
    map_tensors,
    tensors_in,
)

FORMAT_VERSION = 1

_PLAIN = (type(None), bool, int, float, complex, str, torch.dtype, torch.device, torch.layout)
_MEMORY_FORMATS = {str(v): v for v in vars(torch).values() if isinstance(v, torch.memory_format)}
# Data that `weights_only` does not know. None of these runs anything when it is built.
_ALSO_SAFE: list[Any] = [
    slice,
    range,
    (Ellipsis, "builtins.Ellipsis"),
    *torch.return_types.all_return_types,
]


class Record(NamedTuple):
    name: str
    args: Args
    kwargs: Kwargs
    facts: dict[str, Any]  # The keys that ditorch's files lack.


def stored_bytes(tree: Any) -> int:
    """About what the tensors take in a file."""
    ordinary = {id(tensor): tensor for tensor in tensors_in(tree) if is_ordinary(tensor)}
    return sum(min(t.nbytes, t.untyped_storage().nbytes()) for t in ordinary.values())


class _Packer:
    """Turns arguments into what loads without running code, and notes how to undo that."""

    def __init__(self) -> None:
        self._packed: dict[int, Tensor] = {}
        self.strides: list[tuple[Tensor, tuple[int, ...]]] = []
        self.lost: list[str] = []

    def pack(self, value: Any) -> Any:
        if is_tensor(value):
            if id(value) not in self._packed:
                self._packed[id(value)] = self._compact(value)
            return self._packed[id(value)]
        if type(value) in (*_PLAIN, torch.Size, range) or value is ...:
            return value
        if isinstance(value, (list, tuple)):
            return (list if isinstance(value, list) else tuple)(map(self.pack, value))
        if isinstance(value, dict):
            return {self.pack(key): self.pack(item) for key, item in value.items()}
        if isinstance(value, slice):
            return slice(*map(self.pack, (value.start, value.stop, value.step)))
        if isinstance(value, torch.Generator):
            return None
        if isinstance(value, numbers.Real):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        if type(value).__module__ == "numpy" and value.dtype.kind in "biufc":
            return torch.from_numpy(value.copy()) if value.ndim else value.item()
        if not isinstance(value, torch.memory_format):  # These cannot be pickled.
            self.lost.append(type(value).__name__)
        return str(value)

    def _compact(self, tensor: Tensor) -> Tensor:
        packed = tensor.detach().as_subclass(Tensor) if is_ordinary(tensor) else tensor.detach()
        if is_ordinary(tensor) and tensor.untyped_storage().nbytes() > tensor.nbytes:
            packed = packed.clone()
        if tensor.requires_grad:
            # PyTorch cannot load its newer dtypes with `requires_grad`, except as parameters.
            is_newer = tensor.dtype in torch.storage._new_dtypes()
            packed = torch.nn.Parameter(packed) if is_newer else packed.requires_grad_()
        if is_ordinary(tensor) and packed.stride() != tensor.stride():
            self.strides.append((packed, tensor.stride()))
        return packed


def encode(record: Record, identifier: str) -> tuple[memoryview, bytes]:
    """The contents of a `.pth` file and of the `.pth.json` beside it."""
    packer = _Packer()
    args, kwargs, facts = packer.pack((tuple(record.args), record.kwargs, record.facts))
    content = {"name": record.name, "args": args, "kwargs": kwargs, "identifier": identifier}
    content |= facts | {"version": FORMAT_VERSION, "strides": packer.strides, "lost": packer.lost}
    buffer = io.BytesIO()
    torch.save(content, buffer)
    description = describe_arguments(record.args, record.kwargs) | {"op": record.name}
    return buffer.getbuffer(), json.dumps(description, indent=4).encode()


def load(path: Path, device: torch.device) -> Record:
    """Tensors that were on the CPU stay there. The rest, and devices, become `device`."""

    def place(storage: Any, location: str) -> Any:
        target = "cpu" if location == "cpu" else str(device)
        return torch.serialization.default_restore_location(storage, target)

    try:
        with torch.serialization.safe_globals(_ALSO_SAFE):
            content = torch.load(path, map_location=place, weights_only=True)
    except (FileNotFoundError, PermissionError, torch.OutOfMemoryError):
        raise
    except pickle.UnpicklingError as error:
        if not (named := re.search(r"GLOBAL (\S+)", str(error))):
            raise ValueError(f"{path} is damaged, or holds more than plain data.") from None
        raise ValueError(
            f"{path} refers to {named[1]}, and replay runs no code from a capture."
        ) from None
    except Exception as error:
        raise ValueError(f"{path} is damaged, or is not a capture: {error}") from None

    kinds: dict[str, Any] = {"name": str, "args": (tuple, list), "kwargs": dict}
    if not isinstance(content, dict) or not all(
        isinstance(content.get(k), t) for k, t in kinds.items()
    ):
        raise ValueError(f"{path} is not a capture: it must hold a name, args and kwargs.")
    if content.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise ValueError(
            f"{path} has version {content['version']} of the capture format, and this op_tools "
            f"reads version {FORMAT_VERSION}. Use a newer one."
        )
    name, args, kwargs = content.pop("name"), tuple(content.pop("args")), content.pop("kwargs")
    if any(callable(leaf) for leaf in leaves((args, kwargs))):
        raise ValueError(f"{path} has a function or a class among its arguments, not only data.")

    # A kernel's fault often depends on the layout.
    try:
        spread = {
            id(tensor): laid_out(tensor.detach(), stride).requires_grad_(tensor.requires_grad)
            for tensor, stride in content.pop("strides", [])
        }
    except (TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: its strides cannot be used ({error}).") from None
    args, kwargs = map_tensors(lambda tensor: spread.get(id(tensor), tensor), (args, kwargs))

    def revive(value: Any) -> Any:
        if isinstance(value, str) and value in _MEMORY_FORMATS:
            return _MEMORY_FORMATS[value]
        return device if as_device(value) not in (None, CPU) else value

    args, kwargs = map_leaves(revive, (args, kwargs))
    if kwargs.get("device") not in (None, "cpu", CPU):
        kwargs["device"] = device
    return Record(name, args, kwargs, content)
