"""Between padded batches, [batch, tokens, ...], and packed sequences, [tokens, ...]."""

import torch
from torch import Tensor
from torch.nn import functional as F

from torch_dipu._fused.definition import described


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    return input.index_select(0, indices)


def index_put_first_axis(values: Tensor, indices: Tensor, first_axis_dim: int) -> Tensor:
    return values.new_zeros((first_axis_dim, *values.shape[1:])).index_put_((indices,), values)


def index_first_axis_residual(input: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    return index_first_axis(input, indices), input


def _pack(hidden_states: Tensor, is_kept: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if is_kept.dim() != 2 or is_kept.shape != hidden_states.shape[:2]:
        raise RuntimeError(
            f"The mask must be [batch, tokens] for {described(hidden_states)}, but is "
            f"{described(is_kept)}."
        )
    indices = is_kept.flatten().nonzero().flatten()
    bounds = F.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    return index_first_axis(hidden_states.flatten(0, 1), indices), indices, bounds


def unpad_input(
    hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, int, Tensor]:
    """Gives the tokens, their indices, `cu_seqlens`, the longest length, and the lengths in use.

    The tokens of `unused_mask` are kept, but are not in use.
    """
    is_kept = attention_mask if unused_mask is None else attention_mask + unused_mask
    lengths = is_kept.sum(-1, dtype=torch.int32)
    used = lengths if unused_mask is None else attention_mask.sum(-1, dtype=torch.int32)
    return *_pack(hidden_states, is_kept, lengths), int(lengths.max()), used


def unpad_input_for_concatenated_sequences(
    hidden_states: Tensor, attention_mask_in_length: Tensor
) -> tuple[Tensor, Tensor, Tensor, int]:
    """Each row of the mask lists the lengths of that row's sequences, and then zeros."""
    places = torch.arange(attention_mask_in_length.size(-1), device=attention_mask_in_length.device)
    is_kept = places < attention_mask_in_length.sum(-1, keepdim=True)
    lengths = attention_mask_in_length[attention_mask_in_length != 0]
    return *_pack(hidden_states, is_kept, lengths), int(lengths.max())


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    padded = index_put_first_axis(hidden_states, indices, batch * seqlen)
    return padded.unflatten(0, (batch, seqlen))
