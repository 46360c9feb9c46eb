"""Version 3 of flash-attn's interface. Arguments that only tune NVIDIA's kernels have no effect."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_dipu._fused.attention_call import Layout
from torch_dipu._fused.attention_tiles import Scoring
from torch_dipu._supplied import attention, flash, rotation

_Descales = tuple[Tensor | None, Tensor | None, Tensor | None]


class _PackedOutput(Tensor):
    """It also serves as the pair (output, logsumexp), which this function returned until 2025.

    Many programs, such as Wan's, take its `[0]`. On a tensor, that would be the first token.
    Every op on it gives a plain tensor.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    _pair: tuple[Tensor, Tensor]

    def __getitem__(self, index: Any) -> Tensor:
        return self._pair[0] if type(index) is int and index == 0 else super().__getitem__(index)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._pair)


def _scoring(q: Tensor, qv: Tensor | None, scale: float | None, *options: Any) -> Scoring:
    if scale is None and qv is not None:
        scale = (q.size(-1) + qv.size(-1)) ** -0.5
    causal, window_size, chunk, softcap = options
    return flash.scoring_of(q, scale, causal, window_size, softcap, chunk=chunk)


def _scaled(x: Tensor, factors: Tensor | None, bounds: Tensor | None) -> Tensor:
    """`factors` are [sequences, key heads], and `x` has the query's heads."""
    if factors is None:
        return x
    factors = factors.repeat_interleave(x.size(2) // factors.size(1), 1).unsqueeze(2)
    factors = factors[:, None] if bounds is None else factors[rotation.locate(x.size(1), bounds)[0]]
    return (x * factors).to(x.dtype)


def _attend(
    inputs: Sequence[Tensor],
    qv: Tensor | None,
    descales: _Descales,
    scoring: Scoring,
    layout: Layout,
    wants_logsumexp: bool,
) -> Any:
    """Gives the output, or that and the logsumexp. Packed tensors come as one row."""
    q, k, v = (x.bfloat16() if x.dtype == torch.float8_e4m3fn else x for x in inputs)
    bounds = layout.query_bounds
    q = _scaled(_scaled(q, descales[0], bounds), descales[1], bounds)
    if qv is not None:
        qv = qv.to(q.dtype) if bounds is None else flash.as_row("qv", qv.to(q.dtype))
        q, k = torch.cat([q, qv], -1), torch.cat([k, v], -1)
    output, totals = attention.attend(q, k, v, scoring, layout, wants_logsumexp=wants_logsumexp)
    output = _scaled(output, descales[2], bounds)
    if not wants_logsumexp:
        return output if bounds is None else output.squeeze(0)
    totals = attention.signed_for_merging(totals)
    return (output, totals) if bounds is None else (output.squeeze(0), totals.squeeze(0))


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: Sequence[int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    scoring = _scoring(q, qv, softmax_scale, causal, window_size, attention_chunk, softcap)
    descales = q_descale, k_descale, v_descale
    return _attend((q, k, v), qv, descales, scoring, attention.DENSE, return_attn_probs)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: Sequence[int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    deterministic: bool = False,
    num_heads_q: int | None = None,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    if num_heads_q is None or qkv.dim() != 4:
        inputs = flash.unpack("qkv", qkv, 3)
    else:
        key_heads = (qkv.size(2) - num_heads_q) // 2
        inputs = qkv.split([num_heads_q, key_heads, key_heads], 2)
    scoring = _scoring(qkv, None, softmax_scale, causal, window_size, attention_chunk, softcap)
    descales = q_descale, k_descale, v_descale
    return _attend(inputs, None, descales, scoring, attention.DENSE, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: Sequence[int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    inputs = flash.as_row("q", q), flash.as_row("k", k), flash.as_row("v", v)
    scoring = _scoring(q, qv, softmax_scale, causal, window_size, attention_chunk, softcap)
    layout = Layout(cu_seqlens_q, seqused_q, cu_seqlens_k, seqused_k)
    pair = _attend(inputs, qv, (q_descale, k_descale, v_descale), scoring, layout, True)
    if return_attn_probs:
        return pair
    if torch.compiler.is_compiling():
        return pair[0]
    output = pair[0].as_subclass(_PackedOutput)
    output._pair = pair
    return output


@torch.no_grad()
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    qv: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    max_seqlen_q: int | None = None,
    rotary_seqlens: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: Tensor | None = None,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    scoring = _scoring(q, qv, softmax_scale, causal, window_size, attention_chunk, softcap)
    cache = flash.Cache(k_cache, v_cache, cache_seqlens, cache_batch_idx, cache_leftpad, page_table)
    q, keys, values, layout = cache.step(
        *(q, (k, v), (rotary_cos, rotary_sin), rotary_interleaved, scoring),
        query_bounds=cu_seqlens_q,
        new_bounds=cu_seqlens_k_new,
        rotary_offsets=rotary_seqlens,
    )
    inputs = q if cu_seqlens_q is None else flash.as_row("q", q), keys, values
    descales = q_descale, k_descale, v_descale
    return _attend(inputs, qv, descales, scoring, layout, return_softmax_lse)


def flash_attn_combine(
    out_partial: Tensor,
    lse_partial: Tensor,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    output, logsumexp = attention.merge(out_partial, lse_partial)
    return (
        output.to(out_dtype or out_partial.dtype) if out is None else out.copy_(output)
    ), logsumexp
