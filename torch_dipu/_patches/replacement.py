"""How dipu changes PyTorch's Python layer: by replacements, declared as data."""

import enum
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from torch_dipu import _C


class Wheels(enum.Flag):
    CPU = enum.auto()
    CUDA = enum.auto()
    ALL = CPU | CUDA


# Read before dipu gives the CPU wheel a version of CUDA.
THIS_WHEEL = Wheels.CPU if torch.version.cuda is None else Wheels.CUDA

REMOVED = object()  # As a replacement's value, it deletes the target.


@dataclass(frozen=True)
class Replacement:
    target: str  # A dotted name, such as "torch._C._cuda_init".
    value: Any
    reason: str
    wheels: Wheels = Wheels.ALL

    def owner(self) -> Any:
        """The module or class that holds the target, or None if it has not been imported."""
        owner: Any = sys.modules["torch"]
        for name in self.target.split(".")[1:-1]:
            # Plain attribute access would import torch's lazy submodules.
            owner = vars(owner).get(name)
            if owner is None:
                break
        return owner

    @property
    def name(self) -> str:
        return self.target.rpartition(".")[2]


def apply(replacements: Iterable[Replacement]) -> None:
    """Modules that are imported later need nothing, since they will read what was put in place."""
    for replacement in replacements:
        owner = replacement.owner()
        if THIS_WHEEL not in replacement.wheels or owner is None:
            continue
        if replacement.value is REMOVED:
            delattr(owner, replacement.name)
        else:
            setattr(owner, replacement.name, replacement.value)


def primitives(**functions: Any) -> list[Replacement]:
    """Members of `torch._C` that only a CUDA build has, and that torch.cuda is written over."""
    reason = "The CPU wheel lacks it, and the CUDA wheel's calls NVIDIA's runtime."
    return [Replacement(f"torch._C.{name}", value, reason) for name, value in functions.items()]


def refusal(
    name: str, advice: str, error: type[Exception] = NotImplementedError
) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise error(f"{name} is not available on dipu's vendor {_C.vendor().name}: {advice}")

    refuse.__name__ = refuse.__qualname__ = name.rpartition(".")[2]
    return refuse
