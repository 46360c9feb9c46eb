"""Arguments and results: values nested in lists, tuples and dicts."""

import copy
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.nn.parameter import UninitializedTensorMixin  # type: ignore[attr-defined]

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

COMMON_TENSORS = frozenset((torch.Tensor, torch.nn.Parameter))
_CONTAINERS = (list, tuple, dict)
SCALARS = frozenset((type(None), bool, int, float, str))


def is_tensor(value: Any) -> bool:
    """Whether this is a tensor with values of its own, unlike a meta, fake or distributed one."""
    kind = type(value)
    if kind not in COMMON_TENSORS and (
        not issubclass(kind, torch.Tensor)
        or issubclass(kind, UninitializedTensorMixin)
        or kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    ):
        return False
    return not (value.is_meta or value.is_nested)


def leaves(tree: Any) -> list[Any]:
    """In the order in which `map_leaves` visits them."""
    if isinstance(tree, dict):
        tree = tree.values()
    elif not isinstance(tree, (list, tuple)):
        return [tree]
    found = []
    for item in tree:
        if isinstance(item, _CONTAINERS):
            found += leaves(item)
        else:
            found.append(item)
    return found


def gather_tensors(trees: Iterable[Any], found: list[torch.Tensor]) -> bool:
    """Appends those that pass `is_tensor`. False if there are others."""
    are_all = True
    for value in trees:
        kind = type(value)
        if kind in SCALARS:
            continue
        if kind in COMMON_TENSORS and not (value.is_meta or value.is_nested):
            found.append(value)
        elif isinstance(value, _CONTAINERS):
            are_all &= gather_tensors(value.values() if isinstance(value, dict) else value, found)
        elif is_tensor(value):
            found.append(value)
        elif isinstance(value, torch.Tensor):
            are_all = False
    return are_all


def tensors_in(tree: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    gather_tensors(tree if type(tree) is tuple else (tree,), found)
    return found


def distinct(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    if len(tensors) < 2 or len(set(map(id, tensors))) == len(tensors):
        return tensors
    return list({id(tensor): tensor for tensor in tensors}.values())


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Keeps each container's type. One in which nothing changes is itself kept."""
    if not isinstance(tree, _CONTAINERS):
        return function(tree)
    old = tree.values() if isinstance(tree, dict) else tree
    new = [map_leaves(function, x) if isinstance(x, _CONTAINERS) else function(x) for x in old]
    if all(map(operator.is_, old, new)):
        return tree
    if isinstance(tree, dict):
        copied = copy.copy(tree)
        for key, value in zip(tree, new, strict=True):
            copied[key] = value
        return copied
    return type(tree)(*new) if hasattr(tree, "_fields") else type(tree)(new)


def map_tensors(function: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    return map_leaves(lambda leaf: function(leaf) if is_tensor(leaf) else leaf, tree)


def swapped(tree: Any, old: list[torch.Tensor], new: list[torch.Tensor]) -> Any:
    """With each tensor's counterpart in its place. `old` has all the tree's tensors."""
    counterparts = dict(zip(map(id, old), new, strict=True))
    return map_tensors(lambda tensor: counterparts[id(tensor)], tree)


def labelled(args: Any, kwargs: Kwargs | None = None) -> list[tuple[str, Any]]:
    """The values that get a row each, with `[0]` or `[keyword]` where there are several.

    A container with no tensor in it, such as a shape, is one value.
    """
    rows = [(f"[{index}]", value) for index, value in enumerate(_split(args))]
    for key, tree in (kwargs or {}).items():
        values = _split((tree,)) if isinstance(tree, _CONTAINERS) else [tree]
        for index, value in enumerate(values):
            rows.append((f"[{key}][{index}]" if len(values) > 1 else f"[{key}]", value))
    return [("", rows[0][1])] if len(rows) == 1 else rows


def _split(items: Any) -> list[Any]:
    values = []
    for item in items:
        if isinstance(item, _CONTAINERS) and tensors_in(item):
            values += _split(item.values() if isinstance(item, dict) else item)
        else:
            values.append(item)
    return values
