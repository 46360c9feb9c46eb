"""Selecting and adding rows, as stochastic depth does."""

from collections.abc import Sequence

import torch
from torch import Tensor


def scaled_index_add(
    input: Tensor, index: Tensor, source: Tensor, scaling: Tensor | None = None, alpha: float = 1.0
) -> Tensor:
    """Adds to `input`'s rows. It is in place unless autograd may still need `input`."""
    added = (source if scaling is None else source * scaling).to(input.dtype)
    if torch.is_grad_enabled() and (input.requires_grad or added.requires_grad):
        return input.index_add(0, index, added, alpha=alpha)
    return input.index_add_(0, index, added, alpha=alpha)


def index_select_cat(sources: Sequence[Tensor], indices: Sequence[Tensor]) -> Tensor:
    pairs = zip(sources, indices, strict=True)
    return torch.cat([source.index_select(0, index).flatten() for source, index in pairs])
