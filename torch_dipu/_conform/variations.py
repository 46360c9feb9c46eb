"""The trials that are made of an op's samples: other overloads, sizes, values and layouts."""

import contextlib
import itertools
from collections.abc import Iterator

import torch
from torch._ops import OpOverload

from torch_dipu._conform import layouts
from torch_dipu._conform.exact import REFUSALS
from torch_dipu._conform.fused_calls import fused_calls_of
from torch_dipu._conform.overloads import (
    forms_of,
    functional_form,
    is_composite,
    is_fused,
    out_names,
    stem_of,
)
from torch_dipu._conform.samples import calls_of, hard_calls_of
from torch_dipu._conform.trees import Arguments, map_tensors, tensors_of
from torch_dipu._conform.trial import Trial

# The number of samples for each dtype.
DTYPES = {torch.float32: 24, torch.float16: 8, torch.bfloat16: 8} | dict.fromkeys(
    (torch.float64, torch.int64, torch.int32, torch.uint8, torch.bool, torch.complex64), 4
)
_LARGEST_LENGTHENED = 400  # Elements before.
# Their results are finite where `exp` of their input is not.
_SATURATING = ("_softmax", "_log_softmax", "logsumexp", "sigmoid", "tanh", "softplus", "silu")


def _with_out(op: OpOverload, arguments: Arguments) -> Arguments | None:
    """Adds zeros in the shapes of the results, as the functional form gives them."""
    names = out_names(op)
    if arguments[1].keys() >= set(names):
        return arguments
    with contextlib.suppress(*REFUSALS):
        if functional := functional_form(op):
            (results,) = Trial(functional, arguments).run(with_kernels=False).results
            zeros = map_tensors(torch.zeros_like, results if len(names) > 1 else [results])
            return arguments[0], arguments[1] | dict(zip(names, zeros, strict=True))
    return None


def _can_lengthen(op: OpOverload, arguments: Arguments) -> bool:
    """Other ops tie their arguments' shapes together, and not all of them check that."""
    is_elementwise = {"pointwise", "reduction"} & {tag.name for tag in op.tags}
    is_free = is_elementwise or any(part in op.name() for part in ("_foreach_", "softmax"))
    return bool(is_free) and all(t.numel() <= _LARGEST_LENGTHENED for t in tensors_of(arguments))


def _magnified(tensor: torch.Tensor) -> torch.Tensor:
    return tensor * 100 if tensor.is_floating_point() else tensor


def _plain_trials(op: OpOverload, arguments: Arguments, takes_tiles: bool) -> Iterator[Trial]:
    if plain := _with_out(op, arguments):
        yield Trial(op, plain)
        if takes_tiles:
            yield Trial(op, plain, "in tiled formats", is_tiled=True)
        if is_composite(op):
            yield Trial(op, plain, "and its gradients", has_gradients=True)


def _awkward_trials(op: OpOverload, arguments: Arguments, turn: int) -> Iterator[Trial]:
    """Lengths, values, forms and layouts take turns."""
    is_long = turn % 6 == 2 and _can_lengthen(op, arguments)
    if is_long and (long := _with_out(op, map_tensors(layouts.lengthened, arguments))):
        yield Trial(op, long)
    is_large = turn % 3 == 1 and stem_of(op.name()).removeprefix("aten::") in _SATURATING
    if is_large and (large := _with_out(op, map_tensors(_magnified, arguments))):
        yield Trial(op, large, "with large values")
    forms = forms_of(op)
    form = forms[turn % len(forms)]
    note, rearrange = list(layouts.LAYOUTS.items())[turn // len(forms) % len(layouts.LAYOUTS)]
    full = _with_out(form, arguments)
    if full and all(each.layout == torch.strided for each in tensors_of(full)):
        full = map_tensors(lambda x: rearrange(x) if x.is_cuda else x, full)
        yield Trial(form, full, note, is_rearranged=True)


def trials_of(op: OpOverload, dtype: torch.dtype, takes_tiles: bool) -> Iterator[Trial]:
    calls = fused_calls_of(op, dtype) if is_fused(op) else calls_of(op, dtype)
    samples = list(itertools.islice(calls, DTYPES[dtype]))
    for arguments in samples:
        yield from _plain_trials(op, arguments, takes_tiles)
    turns = max(len(samples), 9 if dtype == torch.float32 else 3)
    for turn, arguments in zip(range(turns), itertools.cycle(samples)):
        yield from _awkward_trials(op, arguments, turn)
    for arguments in () if is_fused(op) else hard_calls_of(op, dtype):
        if hard := _with_out(op, arguments):
            yield Trial(op, hard, "with long sums or extreme numbers", is_composite(op))
