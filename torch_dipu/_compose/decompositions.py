"""PyTorch's own decompositions as recipes, for the ops where they keep what dipu promises."""

import functools
from typing import Any

from torch._decomp import decomposition_table
from torch._ops import OpOverload, OpOverloadPacket

from torch_dipu._compose.book import recipe, require


def _decompose(op: OpOverload, *arguments: Any) -> Any:
    require(op in decomposition_table, "this release of PyTorch")
    pairs = list(zip(arguments, op._schema.arguments, strict=True))
    positional = [value for value, argument in pairs if not argument.kwarg_only]
    keywords = {argument.name: value for value, argument in pairs if argument.kwarg_only}
    return decomposition_table[op](*positional, **keywords)


def take_from_pytorch(*ops: OpOverload | OpOverloadPacket, **options: Any) -> None:
    """Like `recipe`. Many end in `prims`, which call ATen: check that none calls its own op."""
    for op in ops:
        overload = op.default if isinstance(op, OpOverloadPacket) else op
        recipe(op, source="PyTorch's decomposition", **options)(
            functools.partial(_decompose, overload)
        )
