"""Runs an op on converted copies of its tensors, as though it had run on the tensors themselves."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from op_tools._base.call import Proceed, distinct_tensors
from op_tools._base.ops import Op
from op_tools._base.printing import say_once
from op_tools._base.tensors import (
    have_same_bits,
    is_ordinary,
    overlaps_another,
    storage_id,
    version,
)
from op_tools._base.trees import Args, Kwargs, map_tensors, tensors_in

Convert = Callable[[Tensor], Tensor]


def takes_stand_ins(op: Op, args: Args, kwargs: Kwargs) -> bool:
    return op.is_repeatable and not (op.only_views(args) or op.chooses_device(args, kwargs))


class _StandIn:
    def __init__(self, original: Tensor, copy: Tensor) -> None:
        self.original, self.copy = original, copy
        self._version, self._node = version(copy), copy.grad_fn
        # Some writes raise no version: batch norm's to its statistics, and all in inference mode.
        self._before = copy.clone() if is_ordinary(copy) and not copy.requires_grad else None

    def is_written(self) -> bool:
        if version(self.copy) != self._version:
            return True
        return self._before is not None and not have_same_bits(self.copy, self._before)

    def write_back(self) -> None:
        """Repeats on the original what the op has written to the copy."""
        original, copy = self.original, self.copy
        if version(copy) != self._version:
            target = original if copy.grad_fn is not self._node else original.detach()
        else:
            target = original.data  # Autograd may have saved it, and expects the same version.
        if original.shape != copy.shape:  # An `out` argument.
            target = original.resize_(copy.shape)
        if copy.grad_fn is self._node:
            copy = copy.detach()
        (target if is_ordinary(original) or copy.requires_grad else original).copy_(copy)


class _SparseGradientLink(torch.autograd.Function):
    """Ties a copy to its original, since the backward of `to` refuses a sparse gradient."""

    @staticmethod
    def forward(context: Any, original: Tensor, copies: list[Tensor]) -> Tensor:
        context.kind = original.device, original.dtype
        return copies[0]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        with torch._C.DisableTorchFunction():
            return gradient.to(*context.kind), None


class StandIns:
    """`convert` must be differentiable, and return the tensor itself to leave it alone."""

    def __init__(self, op: Op, args: Args, kwargs: Kwargs, convert: Convert) -> None:
        self._op, self._given = op, (args, kwargs)
        pairs = [(tensor, convert(tensor)) for tensor in distinct_tensors(args, kwargs)]
        if op.word in ("embedding", "embedding_bag") or kwargs.get("sparse_grad"):
            pairs = [
                (old, new if new is old else _SparseGradientLink.apply(old, [new.detach()]))
                for old, new in pairs
            ]
        self._originals = {id(copy): original for original, copy in pairs}
        self._stand_ins = [_StandIn(old, new) for old, new in pairs if new is not old]
        # One copy for each tensor, since ops such as attention ask whether two are the same.
        copies = {id(original): copy for original, copy in pairs}
        self.args, self.kwargs = map_tensors(lambda tensor: copies[id(tensor)], (args, kwargs))

    def finish(self, result: Any, restore: Convert, proceed: Proceed) -> Any:
        """Carries writes over to the originals, and gives the result that the program gets."""
        written = [stand_in for stand_in in self._stand_ins if stand_in.is_written()]
        if written and self._op.has_stages and self._has_lost_aliasing(written):
            say_once(
                f"op_tools: {self._op.name} runs on its own arguments, unconverted, where it "
                "writes to memory that they share."
            )
            return proceed(*self._given)
        for stand_in in written:
            stand_in.write_back()
        made = [tensor for tensor in tensors_in(result) if id(tensor) not in self._originals]
        copied = {storage_id(stand_in.copy) for stand_in in self._stand_ins}
        if not written and any(storage_id(tensor) in copied for tensor in made):
            return proceed(*self._given)  # It made a view, and only one of the original will do.

        restored = dict(self._originals)
        for tensor in made:
            if id(tensor) not in restored:
                new = restore(tensor)
                is_parameter = tensor.is_leaf and tensor.requires_grad
                restored[id(tensor)] = new.detach().requires_grad_() if is_parameter else new
        return map_tensors(lambda tensor: restored[id(tensor)], result)

    def _has_lost_aliasing(self, written: list[_StandIn]) -> bool:
        originals = list(self._originals.values())
        return overlaps_another([stand_in.original for stand_in in written], originals)
