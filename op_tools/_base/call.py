"""One call of an op, as the tools share it."""

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from op_tools._base.clock import Clock
from op_tools._base.location import Location, location_text
from op_tools._base.ops import Op
from op_tools._base.trees import Args, Kwargs, distinct, labelled, tensors_in

# Runs the op under the tools that lie further in.
Proceed = Callable[[Args, Kwargs], Any]


class _ThreadState(threading.local):
    is_busy = False  # A tool is at its own work, which no tool handles.


thread = _ThreadState()


@dataclass(slots=True)
class Gradients:
    """One backward pass through a call. None stands for a gradient that was not computed."""

    outputs: list[torch.Tensor | None]  # For each of the call's `products`.
    inputs: list[torch.Tensor | None]  # For each of its `tensors`: this call's share alone.
    seconds: float  # 0 unless the call has a `clock`.
    is_last: bool  # No later pass will have the same meaning.


@dataclass(slots=True, eq=False)
class Call:
    """It outlives the op until the backward, so it holds no tensor."""

    op: Op
    function: Callable[..., Any]
    device: torch.device
    may_write: bool
    id: int = field(default_factory=itertools.count(1).__next__)
    location: Location = None  # Taken only for a tool that may show it.
    clock: Clock | None = None
    tools: list[str] = field(default_factory=list)  # The names of those that handle it.
    # They are given the call, because a cycle through it would delay freeing what they hold.
    listeners: list[Callable[["Call", Gradients], None]] = field(default_factory=list)

    def heading(self, title: str, note: str = "") -> str:
        return f"{title} {self.op.name} forward_id: {self.id}{note}\n{location_text(self.location)}"


def products_of(op: Op, args: Args, result: Any) -> list[torch.Tensor]:
    """A call's `products`: the tensors that it has made or, if it returns nothing, has written."""
    if result is None and op.is_in_place and args:
        return tensors_in(args[0])
    return tensors_in(result)


def distinct_tensors(args: Args, kwargs: Kwargs) -> list[torch.Tensor]:
    """A call's `tensors`: each of its tensor arguments once, in order."""
    return distinct(tensors_in((*args, *kwargs.values())))


def tensor_labels(args: Args, kwargs: Kwargs, tensors: list[torch.Tensor]) -> list[str]:
    labels = {id(value): label for label, value in reversed(labelled(args, kwargs))}
    return [labels[id(tensor)] for tensor in tensors]
