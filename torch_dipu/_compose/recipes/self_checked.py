"""For recipes that check their own arguments, because the op's meta function is missing or lax."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from torch_dipu._compose import forms
from torch_dipu._compose.book import NARROW, recipe

_Function = TypeVar("_Function", bound=Callable[..., Any])


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in NARROW else dtype


def widened(value: Any) -> Any:
    return value.to(wide_dtype(value.dtype)) if isinstance(value, Tensor) else value


def finished(
    result: Tensor, dtype: torch.dtype, layout: torch.memory_format = torch.contiguous_format
) -> Tensor:
    """`result` as an op returns it: dense, and no part of a larger tensor."""
    model = torch.empty(result.shape, dtype=dtype, device="meta", memory_format=layout)
    return forms.settled(result, model, [], result.device)


def _run(function: Callable[..., Any], widens: bool, *arguments: Any) -> Any:
    first = next(forms.tensors_in(arguments))
    results = function(*(map(widened, arguments) if widens else arguments))

    def finish(result: Tensor | None) -> Tensor | None:
        if result is None:
            return None
        is_rounded = result.dtype == wide_dtype(first.dtype)
        return finished(result, first.dtype if is_rounded else result.dtype)

    return tuple(map(finish, results)) if isinstance(results, tuple) else finish(results)


def self_checked(
    *ops: Any, widens: bool = True, **options: Any
) -> Callable[[_Function], _Function]:
    """Like `recipe`. The results become contiguous, and are rounded to the first tensor's dtype."""

    def add(function: _Function) -> _Function:
        recipe(*ops, is_modelled=False, **options)(functools.partial(_run, function, widens))
        return function

    return add
