"""Rotary embedding as flash-attn describes it: by tables of half the width, and tokens' places."""

import torch
from torch import Tensor

from torch_dipu._fused.definition import described
from torch_dipu._fused.rotary import rotary_embedding


def locate(tokens: int, bounds: Tensor) -> tuple[Tensor, Tensor]:
    """Each packed token's sequence, and its place in that. Tokens after the last get place 0."""
    numbers = torch.arange(tokens, device=bounds.device, dtype=bounds.dtype)
    sequences = torch.searchsorted(bounds[1:-1].contiguous(), numbers, right=True)
    return sequences, ((numbers - bounds[sequences]) * (numbers < bounds[-1])).long()


def places_of(x: Tensor, offsets: int | Tensor, bounds: Tensor | None) -> Tensor | slice:
    """An index into a table. `x` is [batch, tokens, ...], or with `bounds`, [tokens, ...]."""
    count = x.size(0) if bounds is None else bounds.numel() - 1
    if isinstance(offsets, Tensor) and (offsets.shape != (count,) or offsets.is_floating_point()):
        raise RuntimeError(
            f"For {count} sequences, the offsets must be int32[{count}], but are "
            f"{described(offsets)}."
        )
    if bounds is not None:
        sequences, places = locate(x.size(0), bounds)
        return places + (offsets[sequences] if isinstance(offsets, Tensor) else offsets)
    if isinstance(offsets, Tensor):
        return offsets[:, None] + torch.arange(x.size(1), device=x.device)
    return slice(offsets, offsets + x.size(1))


def rows_of(table: Tensor, places: Tensor | slice) -> Tensor:
    if table.dim() != 2:
        raise RuntimeError(f"`cos` and `sin` must be [places, width / 2], not {described(table)}.")
    if isinstance(places, slice) and not 0 <= places.start <= places.stop <= table.size(0):
        raise RuntimeError(
            f"The tokens have the places {places.start} to {places.stop}, but `cos` and `sin` have "
            f"only {table.size(0)} rows."
        )
    return table[places]


def rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """`x` is [..., heads, width]. The others have a row of up to half that for each token."""
    width = 2 * cos.size(-1)
    if width > x.size(-1) or cos.shape != sin.shape:
        raise RuntimeError(
            f"`cos` and `sin` must have one shape, and at most half the width of {described(x)}, "
            f"but their rows are {described(cos)} and {described(sin)}."
        )
    cos, sin = (
        torch.stack([each, each], -1 if interleaved else -2).flatten(-2).unsqueeze(-2)
        for each in (cos, sin)
    )
    if width == x.size(-1):
        return rotary_embedding(x, cos, sin, interleaved)
    return torch.cat([rotary_embedding(x[..., :width], cos, sin, interleaved), x[..., width:]], -1)


def overwrite(x: Tensor, result: Tensor) -> Tensor:
    """As flash-attn's kernels write, unseen by autograd. The gradient goes through the result."""
    x.data.copy_(result.detach())
    return result if result.requires_grad else x
