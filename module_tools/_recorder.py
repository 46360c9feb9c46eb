"""Saves what goes into and comes out of each layer of a model."""

import functools
import os
import threading
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from module_tools import _dumps
from op_tools._base.call import Call, Gradients, distinct_tensors
from op_tools._base.devices import CPU
from op_tools._base.files import user_path, write_whole
from op_tools._base.ops import Op
from op_tools._base.trees import Args, Kwargs, is_tensor, map_leaves, tensors_in
from op_tools._engine.backward import Boundary


class _Entered(NamedTuple):
    module: nn.Module
    layer: str
    inputs: dict[str, Any]
    boundary: Boundary
    positions: list[int | None]  # Of each positional argument among the boundary's tensors.


class _Thread(threading.local):
    def __init__(self) -> None:
        self.entered: list[_Entered] = []
        self.calls: Counter[str] = Counter()  # Within the outermost layer's call.


class CompLayerAcc:
    """Dumps into `<data_path>/rank<RANK>/expected` with `is_dump_benchmark`, and else into `real`.

    With `is_fixed_input`, each layer gets the inputs that it had in the expected run, so that
    errors do not add up. Each call of the model overwrites the files of the one before.
    """

    def __init__(
        self,
        model: nn.Module,
        is_dump_benchmark: bool,
        is_fixed_input: bool,
        data_path: _dumps.PathLike,
    ) -> None:
        if is_fixed_input and is_dump_benchmark:
            raise ValueError("is_fixed_input reads the benchmark, so dump that without it first.")
        self.model = model
        rank = user_path(data_path).absolute() / f"rank{int(os.environ.get('RANK') or 0)}"
        self._run = rank / ("expected" if is_dump_benchmark else "real")
        self._expected = rank / "expected" if is_fixed_input else None
        self._fixed_layers = set(_dumps.layers_run(self._expected)) if self._expected else set()
        self._layers_run: set[str] = set()
        self._thread = _Thread()
        self._handles: list[torch.utils.hooks.RemovableHandle] = []

    def insert_hook(self) -> nn.Module:
        """Starts dumping, and returns the model."""
        self.remove_hook()
        top = type(self.model).__name__
        layers = dict(self.model.named_modules(prefix=top))
        write_whole(str(self._run / _dumps.ALL_LAYERS), "".join(f"{n}\n" for n in layers).encode())
        write_whole(str(self._run / _dumps.LAYERS_RUN), b"")
        self._layers_run.clear()
        for name, module in layers.items():
            enter = functools.partial(self._enter, name)
            self._handles += [
                module.register_forward_pre_hook(enter, with_kwargs=True),
                module.register_forward_hook(self._leave),
                module.register_forward_hook(self._forget, always_call=True),
            ]
        return self.model

    def remove_hook(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def _enter(self, name: str, module: nn.Module, args: Args, kwargs: Kwargs) -> Any:
        thread = self._thread
        if not thread.entered:
            thread.calls.clear()
        thread.calls[name] += 1
        layer = name if thread.calls[name] == 1 else f"{name}#{thread.calls[name]}"
        if self._expected and layer in self._fixed_layers:
            saved = _dumps.load(_dumps.layer_file(self._expected / "forward", layer))
            args = _with_values(args, saved["input"], layer)
            kwargs = _with_values(kwargs, saved.get("kwargs", {}), layer)
        inputs = {"input": _dumps.plain_copy(args), "kwargs": _dumps.plain_copy(kwargs)}
        tensors = distinct_tensors(args, kwargs)
        indices = {id(tensor): index for index, tensor in enumerate(tensors)}
        # PyTorch's backward hooks for modules would forbid layers that work in place.
        boundary = Boundary(tensors, may_write=True)
        positions = [indices.get(id(value)) for value in args]
        thread.entered.append(_Entered(module, layer, inputs, boundary, positions))
        return args, kwargs

    def _leave(self, module: nn.Module, args: Args, output: Any) -> None:
        _, layer, inputs, boundary, positions = self._thread.entered[-1]
        _dumps.save(self._run / "forward", layer, **inputs, output=_dumps.plain_copy(output))
        if layer not in self._layers_run:
            self._layers_run.add(layer)
            of_old_run = _dumps.layer_file(self._run / "backward", layer)
            of_old_run.unlink(missing_ok=True)
            with (self._run / _dumps.LAYERS_RUN).open("a", encoding="utf-8") as file:
                file.write(f"{layer}\n")
        call = Call(Op(layer, layer, is_foreign=True), type(module).forward, CPU, may_write=True)
        call.listeners.append(functools.partial(_save_gradients, self._run, positions))
        boundary.watch(call, tensors_in(output))

    def _forget(self, module: nn.Module, *_: Any) -> None:
        """Also after an error, which may have come before the module was entered."""
        entered = self._thread.entered
        if entered and entered[-1].module is module:
            entered.pop()


def _save_gradients(
    run: Path, positions: list[int | None], call: Call, gradients: Gradients
) -> None:
    by_argument = [None if index is None else gradients.inputs[index] for index in positions]
    _dumps.save(
        run / "backward",
        call.op.name,
        grad_input=_dumps.plain_copy(by_argument),
        grad_output=_dumps.plain_copy(gradients.outputs),
    )


def _with_values(given: Any, saved: Any, layer: str) -> Any:
    """`given` with the saved values in its tensors. Gradients still flow back through them."""
    fixed: dict[int, torch.Tensor] = {}

    def visit(ours: Any, theirs: Any) -> None:
        if is_tensor(ours) and is_tensor(theirs) and id(ours) not in fixed:
            if ours.shape != theirs.shape:
                raise ValueError(
                    f"{layer} gets a tensor of shape {tuple(ours.shape)}, where the expected run "
                    f"had {tuple(theirs.shape)}. Give both runs the same data."
                )
            fixed[id(ours)] = ours.clone()
            fixed[id(ours)].detach().copy_(theirs.detach())
        elif isinstance(ours, dict) and isinstance(theirs, dict):
            for key, item in ours.items():
                visit(item, theirs.get(str(key)))
        elif isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
            for pair in zip(ours, theirs, strict=False):
                visit(*pair)

    visit(given, saved)
    return map_leaves(lambda leaf: fixed.get(id(leaf), leaf), given)
