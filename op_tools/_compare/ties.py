"""Ops that may return the place of any one of several equal values."""

from typing import Any

import torch
from torch import Tensor

from op_tools._base.ops import Op
from op_tools._base.trees import Args, Kwargs, tensors_in

# The position of `dim`. Others, such as `max` and `argmax`, promise the first of the places.
_DIM_AT = {
    "sort": 1,
    "argsort": 1,
    "median": 1,
    "nanmedian": 1,
    "mode": 1,
    "topk": 2,
    "kthvalue": 2,
}


def adopt_ties(op: Op, args: Args, kwargs: Kwargs, reference: Any, device: Any) -> None:
    """Gives the reference the device's indices, if they are as right. Its backward follows them.

    The arguments are the reference's, and everything is on the CPU.
    """
    position = _DIM_AT.get(op.word)
    if position is None or op.is_foreign or not args or kwargs.get("stable"):
        return
    source, theirs, ours = args[0].detach(), tensors_in(reference), tensors_in(device)
    wanted, given = theirs[-1], ours[-1]
    if wanted.dtype != torch.int64 or (len(theirs) == 1) != (op.word == "argsort"):
        return
    dim = args[position] if position < len(args) else kwargs.get("dim", -1)
    is_alike = given.shape == wanted.shape and given.dtype == wanted.dtype
    if type(dim) is not int or not (is_alike and source.dim()) or torch.equal(given, wanted):
        return
    shape = list(source.shape)
    shape[dim] = -1
    places = given.reshape(shape)
    if not _are_distinct_places(places, dim, source.shape[dim]):
        return
    chosen, expected = (source.gather(dim, index) for index in (places, wanted.reshape(shape)))
    is_ordered = op.word != "topk" or (args[4] if len(args) > 4 else kwargs.get("sorted", True))
    pair = (chosen, expected) if is_ordered else (chosen.sort(dim)[0], expected.sort(dim)[0])
    if torch.isclose(*pair, rtol=0, atol=0, equal_nan=True).all():
        wanted.data.copy_(given)
        if not is_ordered:
            theirs[0].data.copy_(chosen)


def _are_distinct_places(places: Tensor, dim: int, size: int) -> bool:
    is_inside = bool(((places >= 0) & (places < size)).all())
    return is_inside and bool(places.sort(dim)[0].diff(dim=dim).all())
