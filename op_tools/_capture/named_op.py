"""Finds the function that a capture names. A capture is data, so it may name nothing but an op."""

import importlib
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from op_tools._base.ops import op_of
from op_tools._engine.interception import unwrapped

_TORCH_OWNERS = (
    "torch",
    "torch.Tensor",
    "torch.functional",
    "torch.nn.functional",
    "torch.nn.init",
    "torch.linalg",
    "torch.fft",
    "torch.special",
    "torch._C._nn",
    "torch._C._linalg",
    "torch._C._fft",
    "torch._C._special",
    "torch._C._sparse",
)


def _follow(start: Any, path: Sequence[str]) -> Any:
    for attribute in path:
        start = getattr(start, attribute, None)
    return unwrapped(start)


def find_op(name: str, modules: Sequence[str]) -> Callable[..., Any]:
    """`modules` are imported, and their own functions and registered ops are allowed too."""
    imported = {module: importlib.import_module(module) for module in modules}
    parts = name.removeprefix("torch.ops.").split(".")
    if re.fullmatch(r"\w+(\.\w+)+", name):
        found = None
        if name.rpartition(".")[0] in _TORCH_OWNERS:
            found = _follow(torch, parts[1:])
        elif len(parts) <= 3 and parts[0] in ("aten", *(m.partition(".")[0] for m in modules)):
            found = _follow(torch.ops, parts)
            if not isinstance(found, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
                found = None
        if callable(found) and not (op_of(found).is_ignored or op_of(found).is_foreign):
            return found

        for module_name, module in imported.items():
            if name.startswith(f"{module_name}."):
                found = _follow(module, name.removeprefix(f"{module_name}.").split("."))
                # Not what the module has imported from elsewhere.
                home = f"{getattr(found, '__module__', None)}."
                if inspect.isroutine(found) and home.startswith(f"{module_name}."):
                    return found
    raise ValueError(
        f"{name!r} is not one of PyTorch's ops, so it is not replayed. For a function of your own, "
        "name its module: --module on the command line, or `modules` for OpRunner."
    )
