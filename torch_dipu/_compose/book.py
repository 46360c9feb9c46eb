"""Which recipes an op has.

A recipe is a function of the op's arguments, all positional and in the schema's order. It calls
other ops, which may have recipes in turn, and never leads back to its own op. It raises
NotImplementedError, by `require`, for a call that it does not cover. That, or a part that would
fall back, gives the recipe up in favour of the op's next one or of the fallback. So it writes to an
argument, or draws random numbers, only after all that might be given up.

What it calls may depend on sizes, strides, dtypes and numbers. One that reads a tensor's values, as
by `item`, waits for the device and runs in Python on every call.
"""

from collections import defaultdict
from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch._ops import OpOverload, OpOverloadPacket

NARROW = frozenset({torch.float16, torch.bfloat16})
FLOATS = NARROW | {torch.float32, torch.float64}
INTEGERS = frozenset({torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64})
NUMBERS = FLOATS | INTEGERS
REAL = NUMBERS | {torch.bool}
NOT_COVERED = "Its recipe does not cover"

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Recipe:
    function: Callable[..., Any]
    source: str = "dipu's"
    # Of the first tensor. The others may have these, or any in REAL.
    dtypes: Set[torch.dtype] = FLOATS
    # Its floating tensors may differ in dtype. Otherwise such a call is left to the fallback.
    mixes: bool = False
    # It gets float32 in place of 16-bit tensors, and its results are rounded once.
    widens: bool = True
    # It also gets `out=`, with the result's sizes and dtype, and fills that with its last op. `out`
    # may be an input. For ops with one result.
    fills: bool = False
    # It gets each free number, such as a learning rate, as a tensor on the CPU, and so one plan
    # serves all values. See numbers.py.
    takes_numbers: bool = False
    # For an op that lacks PyTorch's `pointwise` tag: its `out` too may be an input.
    is_elementwise: bool = False
    # PyTorch's meta function checks the arguments first, and the results get its dtypes and
    # strides. Without this the recipe does all that, and is not widened. A recipe for an overload
    # that writes its arguments is never modelled.
    is_modelled: bool = True
    # It serves only an `out` whose dtype is not the result's.
    only_converts: bool = False


_recipes: defaultdict[OpOverload, list[Recipe]] = defaultdict(list)


def recipe(*ops: OpOverload | OpOverloadPacket, **options: Any) -> Callable[[_Function], _Function]:
    """Adds a recipe, with options of `Recipe`. An op's recipes are tried in the order of adding.

    A packet stands for its default overload. The recipe of a functional overload also serves the
    in-place and `out=` ones, even where the functional one is a composite.
    """

    def add(function: _Function) -> _Function:
        for op in ops:
            overload = op.default if isinstance(op, OpOverloadPacket) else op
            _recipes[overload].append(Recipe(function, **options))
        return function

    return add


def recipes_of(op: OpOverload) -> list[Recipe]:
    return _recipes.get(op, [])


def require(condition: object, what: str = "such a call") -> None:
    """Gives the recipe up unless `condition` holds. The fallback raises for a wrong call."""
    if not condition:
        raise NotImplementedError(f"{NOT_COVERED} {what}.")
