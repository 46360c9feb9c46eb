"""The dtypes that an op's results would have had, had it run as the program called it."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import _disable_current_modes

from op_tools._base.call import Call, thread
from op_tools._base.devices import autocast_dtype
from op_tools._base.parsers import CastMap
from op_tools._base.trees import Args, Kwargs, is_tensor, leaves, map_tensors, tensors_in

COMPLEX_OF = {
    torch.float16: torch.complex32,
    torch.float32: torch.complex64,
    torch.float64: torch.complex128,
}
_PREDICTIONS_KEPT = 1024
_predictions: dict[tuple[Any, ...], list[torch.dtype]] = {}

# FakeTensor logs what it raises, and here a failure is an ordinary answer.
logging.getLogger(FakeTensorMode.__module__).addFilter(lambda _: not thread.is_busy)


def predicted_dtypes(call: Call, args: Args, kwargs: Kwargs) -> list[torch.dtype]:
    """For each tensor of the result, by a run on fake tensors. Empty if that cannot tell.

    Promotion is not enough: autocast has its own rules, and a norm keeps its input's dtype.
    """
    if call.may_write:
        return []
    traits = map(_what_decides_dtypes, leaves((args, kwargs)))
    key = (call.op.name, autocast_dtype(call.device), torch.get_default_dtype(), *kwargs, *traits)
    if (dtypes := _predictions.get(key)) is None:
        if len(_predictions) >= _PREDICTIONS_KEPT:
            _predictions.clear()
        dtypes = _predictions[key] = _run_on_fakes(call.function, args, kwargs)
    return dtypes


def _what_decides_dtypes(value: Any) -> Any:
    if is_tensor(value):
        return value.dtype, value.dim() == 0, value.is_cpu
    return value if type(value) in (bool, str, torch.dtype) else type(value)


def _run_on_fakes(function: Callable[..., Any], args: Args, kwargs: Kwargs) -> list[torch.dtype]:
    def fake(tensor: Tensor) -> Tensor:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)

    try:
        with _disable_current_modes(), FakeTensorMode(allow_fallback_kernels=False):
            args, kwargs = map_tensors(fake, (args, kwargs))
            result = function(*args, **kwargs)
    except Exception:  # Fake kernels are missing, or need the values, in many ways.
        return []
    return [leaf.dtype for leaf in leaves(result) if isinstance(leaf, Tensor)]


def restoring_dtypes(
    arguments: tuple[Args, Kwargs], casts: CastMap, result: Any, predicted: list[torch.dtype]
) -> Callable[[Tensor], Tensor]:
    """A function that casts each tensor of `result` back: as predicted, or else by promotion."""
    made = tensors_in(result)
    if len(made) == len(predicted):
        known = {id(tensor): dtype for tensor, dtype in zip(made, predicted, strict=True)}
        return lambda tensor: tensor.to(known[id(tensor)])
    if not casts:
        return lambda tensor: tensor
    sources: dict[torch.dtype, list[Tensor]] = {}
    for tensor in tensors_in(arguments):
        sources.setdefault(casts.get(tensor.dtype, tensor.dtype), []).append(tensor)
    dtypes = {target: _promoted(tensors) for target, tensors in sources.items()}
    for target, source in list(dtypes.items()):
        if source in COMPLEX_OF and target in COMPLEX_OF:  # As `fft` makes from real numbers.
            dtypes.setdefault(COMPLEX_OF[target], COMPLEX_OF[source])
    return lambda tensor: tensor.to(dtypes.get(tensor.dtype, tensor.dtype))


def _promoted(tensors: list[Tensor]) -> torch.dtype:
    deciding = [tensor for tensor in tensors if tensor.dim()] or tensors
    return functools.reduce(torch.promote_types, {tensor.dtype for tensor in deciding})
