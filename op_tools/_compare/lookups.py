"""Cuts a lookup down to the rows that it reads, so that only those need converting."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from op_tools._base.ops import Op
from op_tools._base.tensors import is_ordinary
from op_tools._base.trees import Args, Kwargs, is_tensor
from op_tools._compare.precision import renormalizes

_EMBEDDINGS = ("torch.nn.functional.embedding", "torch.nn.functional.embedding_bag")


class Lookup(NamedTuple):
    """The positions of the two among a call's arguments."""

    table: int
    indices: int

    def cut(
        self, args: Args, kwargs: Kwargs, convert: Callable[[Tensor], Tensor]
    ) -> tuple[Args, Kwargs]:
        """Arguments with the same result. Each row's gradient is rounded once, on its way back."""
        table, indices = args[self.table], args[self.indices]
        rows, places = torch.unique(indices % len(table), return_inverse=True)
        changed = list(args)
        changed[self.table] = convert(table.index_select(0, rows))
        changed[self.indices] = places.to(indices.dtype)
        if (padding := kwargs.get("padding_idx")) is not None:
            found = (rows == padding % len(table)).nonzero()
            kwargs = kwargs | {"padding_idx": int(found) if len(found) else None}
        return tuple(changed), kwargs


def lookup_in(op: Op, args: Args, kwargs: Kwargs) -> Lookup | None:
    """None unless the call reads rows of a table, and fewer than it has."""
    if op.is_foreign or len(args) < 2 or kwargs.get("out") is not None:
        return None
    if op.name in _EMBEDDINGS and len(args) == 2:
        if renormalizes(op, kwargs) or kwargs.get("sparse"):
            return None
        lookup = Lookup(table=1, indices=0)
    elif op.word == "__getitem__":
        lookup = Lookup(table=0, indices=1)
    elif op.word == "index_select" and len(args) == 3 and args[1] == 0:
        lookup = Lookup(table=0, indices=2)
    else:
        return None
    table, indices = args[lookup.table], args[lookup.indices]
    if not (is_tensor(table) and is_tensor(indices) and is_ordinary(table) and table.dim()):
        return None
    is_partial = indices.dtype in (torch.int32, torch.int64) and 0 < indices.numel() < len(table)
    return lookup if is_partial and table.is_floating_point() else None
