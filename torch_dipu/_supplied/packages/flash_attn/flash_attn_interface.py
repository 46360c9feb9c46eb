"""Attention over batches, packed sequences and caches.

Results are always deterministic, and the lengths give their own maximum, so `deterministic`,
`max_seqlen` and `num_splits` have no effect.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from torch_dipu._fused.attention_call import Layout
from torch_dipu._fused.attention_tiles import Scoring
from torch_dipu._supplied import flash, rotation
from torch_dipu._supplied.attention import DENSE, Attended, attend, attend_backward, draw_seed

_Three = tuple[Tensor, Tensor, Tensor]
_Four = tuple[Tensor, Tensor, Tensor, Tensor]


@torch.no_grad()
def _signed_weights(
    q: Tensor, k: Tensor, scoring: Scoring, layout: Layout, slopes: Tensor | None, seed: Tensor
) -> Tensor:
    """[sequences, heads, queries, keys], negative where dropped.

    They are the output for values that mark their own places.
    """
    if layout.key_bounds is None:
        places = torch.arange(k.size(1), device=k.device)
    else:
        places = rotation.locate(k.size(1), layout.key_bounds)[1]
    marks = F.one_hot(places).to(k.dtype)[None, :, None].expand(*k.shape[:3], -1)
    kept = attend(q, k, marks, scoring, layout, slopes=slopes, seed=seed).output
    weights = attend(q, k, marks, scoring._replace(dropout=0.0), layout, slopes=slopes).output
    signed = torch.where(kept > 0, weights, -weights)
    if layout.query_bounds is not None:
        bounds = layout.query_bounds.tolist()
        sequences = signed[0].tensor_split(bounds[1:])[:-1]
        signed = torch.nn.utils.rnn.pad_sequence(list(sequences), batch_first=True)
    return signed.transpose(1, 2)


def _with_state(
    inputs: _Three, scoring: Scoring, layout: Layout, slopes: Tensor | None, wants_weights: bool
) -> _Four:
    """The output, the logsumexp, the weights if any were dropped, and the random state."""
    q, k, _ = inputs
    seed = draw_seed(scoring.dropout, q)
    output, totals = attend(
        *inputs, scoring, layout, slopes=slopes, seed=seed, wants_logsumexp=True
    )
    weights = q.new_empty(0)
    if wants_weights and seed is not None:
        weights = _signed_weights(q, k, scoring, layout, slopes, seed)
    state = q.new_zeros(2, dtype=torch.int64) if seed is None else seed.repeat(2)
    if layout.query_bounds is None:
        return output, totals, weights, state
    return output.squeeze(0), totals.squeeze(0), weights, state


def _attend(
    inputs: Sequence[Tensor], scoring: Scoring, layout: Layout, slopes: Tensor | None, tells: bool
) -> Any:
    q, k, v = inputs if layout.query_bounds is None else _as_rows(inputs, layout)
    if tells:
        return _with_state((q, k, v), scoring, layout, slopes, wants_weights=True)[:3]
    output = attend(q, k, v, scoring, layout, slopes=slopes).output
    return output if layout.query_bounds is None else output.squeeze(0)


def _as_rows(inputs: Sequence[Tensor], layout: Layout) -> _Three:
    q, k, v = inputs
    if layout.block_table is None:
        k, v = flash.as_row("k", k), flash.as_row("v", v)
    return flash.as_row("q", q), k, v


def _packed(query_bounds: Tensor, key_bounds: Tensor, table: Tensor | None = None) -> Layout:
    if not isinstance(query_bounds, Tensor) or not isinstance(key_bounds, Tensor):
        raise TypeError("cu_seqlens must be int32 tensors of running totals that start with 0.")
    return Layout(query_bounds, key_bounds=key_bounds, block_table=table)


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Tensors are [batch, tokens, heads, width]. Masks align the last query with the last key."""
    scoring = flash.scoring_of(q, softmax_scale, causal, window_size, softcap, dropout_p)
    return _attend((q, k, v), scoring, DENSE, alibi_slopes, return_attn_probs)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    scoring = flash.scoring_of(q, softmax_scale, causal, window_size, softcap, dropout_p)
    return _attend((q, *flash.unpack("kv", kv, 2)), scoring, DENSE, alibi_slopes, return_attn_probs)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    scoring = flash.scoring_of(qkv, softmax_scale, causal, window_size, softcap, dropout_p)
    return _attend(flash.unpack("qkv", qkv, 3), scoring, DENSE, alibi_slopes, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """Tensors are [tokens, heads, width]. With a `block_table`, `k` and `v` are paged caches."""
    scoring = flash.scoring_of(q, softmax_scale, causal, window_size, softcap, dropout_p)
    layout = _packed(cu_seqlens_q, cu_seqlens_k, block_table)
    return _attend((q, k, v), scoring, layout, alibi_slopes, return_attn_probs)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    scoring = flash.scoring_of(q, softmax_scale, causal, window_size, softcap, dropout_p)
    inputs, layout = (q, *flash.unpack("kv", kv, 2)), _packed(cu_seqlens_q, cu_seqlens_k)
    return _attend(inputs, scoring, layout, alibi_slopes, return_attn_probs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    scoring = flash.scoring_of(qkv, softmax_scale, causal, window_size, softcap, dropout_p)
    inputs, layout = flash.unpack("qkv", qkv, 3), _packed(cu_seqlens, cu_seqlens)
    return _attend(inputs, scoring, layout, alibi_slopes, return_attn_probs)


@torch.no_grad()
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Writes `k` and `v` into the caches, at `cache_seqlens`, and attends. It has no gradient."""
    scoring = flash.scoring_of(q, softmax_scale, causal, window_size, softcap)
    cache = flash.Cache(
        k_cache, v_cache, cache_seqlens, cache_batch_idx, cache_leftpad, block_table
    )
    q, k, v, layout = cache.step(q, (k, v), (rotary_cos, rotary_sin), rotary_interleaved, scoring)
    result = attend(
        q, k, v, scoring, layout, slopes=alibi_slopes, wants_logsumexp=return_softmax_lse
    )
    return (result.output, result.logsumexp) if return_softmax_lse else result.output


# The two passes by themselves. They are private, but diffusers and ring attention import them.


def _flash_attn_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    return_softmax: bool,
) -> _Four:
    window_size = window_size_left, window_size_right
    scoring = flash.scoring_of(q, softmax_scale, causal, window_size, softcap, dropout_p)
    return _with_state((q, k, v), scoring, DENSE, alibi_slopes, return_softmax)


def _flash_attn_varlen_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int = -1,
    window_size_right: int = -1,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    return_softmax: bool = False,
    block_table: Tensor | None = None,
    leftpad_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    zero_tensors: bool = False,
) -> _Four:
    window_size = window_size_left, window_size_right
    scoring = flash.scoring_of(q, softmax_scale, causal, window_size, softcap, dropout_p)
    layout = _packed(cu_seqlens_q, cu_seqlens_k, block_table)
    layout = layout._replace(key_lengths=seqused_k, key_skips=leftpad_k)
    return _with_state(_as_rows((q, k, v), layout), scoring, layout, alibi_slopes, return_softmax)


@torch.no_grad()
def _fill_gradients(
    targets: Sequence[Tensor | None],
    given: Sequence[Tensor],
    scoring: Scoring,
    layout: Layout,
    slopes: Tensor | None,
    state: Tensor | None,
) -> Tensor:
    """Returns each row's sum of the output times its gradient."""
    is_packed = layout.query_bounds is not None
    grad, q, k, v, output, totals = (each[None] if is_packed else each for each in given)
    seed = state[0] if state is not None and scoring.dropout else None
    result = Attended(output, totals)
    gradients = attend_backward(grad, result, (q, k, v), scoring, layout, slopes=slopes, seed=seed)
    for target, gradient in zip(targets, gradients, strict=True):
        if target is not None:
            target.copy_(gradient[0] if is_packed else gradient)
    return (given[0].float() * given[4]).sum(-1).mT


def _flash_attn_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
) -> Tensor:
    window_size = window_size_left, window_size_right
    scoring = flash.scoring_of(q, softmax_scale, causal, window_size, softcap, dropout_p)
    given = dout, q, k, v, out, softmax_lse
    return _fill_gradients((dq, dk, dv), given, scoring, DENSE, alibi_slopes, rng_state)


def _flash_attn_varlen_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
    zero_tensors: bool = False,
) -> Tensor:
    window_size = window_size_left, window_size_right
    scoring = flash.scoring_of(q, softmax_scale, causal, window_size, softcap, dropout_p)
    given, layout = (dout, q, k, v, out, softmax_lse), _packed(cu_seqlens_q, cu_seqlens_k)
    return _fill_gradients((dq, dk, dv), given, scoring, layout, alibi_slopes, rng_state)


_wrapped_flash_attn_forward = _flash_attn_forward
_wrapped_flash_attn_backward = _flash_attn_backward
_wrapped_flash_attn_varlen_forward = _flash_attn_varlen_forward
_wrapped_flash_attn_varlen_backward = _flash_attn_varlen_backward
