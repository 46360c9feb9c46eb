"""Rotary embedding of one tensor."""

from torch import Tensor

from torch_dipu._fused.definition import described
from torch_dipu._supplied import rotation


def apply_rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
    interleaved: bool = False,
    inplace: bool = False,
    conjugate: bool = False,
) -> Tensor:
    """`cos` and `sin` are [places, half the rotated width]. The rest of the width stays."""
    if x.dim() != (4 if cu_seqlens is None else 3):
        raise RuntimeError(
            "Rotary embedding takes [batch, tokens, heads, width], or with cu_seqlens, [tokens, "
            f"heads, width], but got {described(x)}."
        )
    places = rotation.places_of(x, seqlen_offsets, cu_seqlens)
    cos, sin = rotation.rows_of(cos, places), rotation.rows_of(sin, places)
    rotated = rotation.rotate(x, cos, -sin if conjugate else sin, interleaved)
    return rotation.overwrite(x, rotated) if inplace else rotated
