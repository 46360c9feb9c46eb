"""Rotary embedding of queries and keys, apart or packed."""

from typing import Any

import torch
from torch import Tensor

from flash_attn.ops.triton.rotary import apply_rotary
from torch_dipu._supplied import flash, rotation


def rotate_half(x: Tensor, interleaved: bool = False) -> Tensor:
    """Turns each pair (a, b) into (-b, a)."""
    side = -1 if interleaved else -2
    first, second = x.unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(side)
    return torch.stack([-second, first], side).flatten(-2)


def apply_rotary_emb_torch(
    x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False
) -> Tensor:
    """`cos` and `sin` have a row for each token, and may have a batch. Dtypes promote."""
    return rotation.rotate(x.to(torch.result_type(x, cos)), cos, sin, interleaved)


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    return apply_rotary(x, cos, sin, seqlen_offsets, cu_seqlens, max_seqlen, interleaved, inplace)


apply_rotary_emb_func = apply_rotary_emb


def apply_rotary_emb_qkv_(
    qkv: Tensor,
    cos: Tensor,
    sin: Tensor,
    cos_k: Tensor | None = None,
    sin_k: Tensor | None = None,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
    num_heads_q: int | None = None,
) -> Tensor:
    """In place. With `num_heads_q`, the three may follow each other in the dimension of heads."""
    if num_heads_q is None or qkv.dim() != 4:
        q, k, v = flash.unpack("qkv", qkv, 3)
    else:
        key_heads = (qkv.size(2) - num_heads_q) // 2
        q, k, v = qkv.split([num_heads_q, key_heads, key_heads], 2)
    q = apply_rotary(q, cos, sin, seqlen_offsets, interleaved=interleaved)
    cos, sin = cos if cos_k is None else cos_k, sin if sin_k is None else sin_k
    k = apply_rotary(k, cos, sin, seqlen_offsets, interleaved=interleaved)
    return rotation.overwrite(qkv, torch.cat([q, k, v], 2).view(qkv.shape))


def apply_rotary_emb_kv_(
    kv: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
) -> Tensor:
    """In place."""
    k, v = flash.unpack("kv", kv, 2)
    k = apply_rotary(k, cos, sin, seqlen_offsets, interleaved=interleaved)
    return rotation.overwrite(kv, torch.stack([k, v], 2))


class RotaryEmbedding(torch.nn.Module):
    """With `scale_base` it is XPos. Subclasses in many programs use the private names too."""

    inv_freq: Tensor
    scale: Tensor | None

    def __init__(
        self,
        dim: int,
        base: float = 10000.0,
        interleaved: bool = False,
        scale_base: float | None = None,
        device: torch.device | str | None = None,
        *,
        pos_idx_in_fp32: bool = True,  # ModernBERT passes it. Places are always in float32.
    ) -> None:
        super().__init__()
        self.pos_idx_in_fp32 = pos_idx_in_fp32
        self.dim, self.base = dim, float(base)
        self.interleaved, self.scale_base = interleaved, scale_base
        self.register_buffer("inv_freq", self._compute_inv_freq(device), persistent=False)
        scale = None if scale_base is None else (self._fractions(device) + 0.4) / 1.4
        self.register_buffer("scale", scale, persistent=False)
        self._seq_len_cached = 0
        self._cos_cached: Any = None
        self._sin_cached: Any = None
        self._cos_k_cached: Any = None
        self._sin_k_cached: Any = None

    def _fractions(self, device: torch.device | str | None) -> Tensor:
        return torch.arange(0, self.dim, 2, device=device, dtype=torch.float32) / self.dim

    def _compute_inv_freq(self, device: torch.device | str | None = None) -> Tensor:
        return 1 / self.base ** self._fractions(device)

    def _update_cos_sin_cache(
        self, seqlen: int, device: torch.device | None = None, dtype: torch.dtype | None = None
    ) -> None:
        known = self._cos_cached
        if (
            known is not None
            and seqlen <= self._seq_len_cached
            and (known.device, known.dtype) == (device, dtype)
            and not (self.training and not torch.compiler.is_compiling() and known.is_inference())
        ):
            return
        self._seq_len_cached = seqlen
        # A model in 16 bits has rounded the buffer, which would spoil late places.
        is_exact = self.inv_freq.dtype == torch.float32
        frequencies = self.inv_freq if is_exact else self._compute_inv_freq(device)
        places = torch.arange(seqlen, device=device, dtype=torch.float32)[:, None]
        angles = places * frequencies.to(places.device)
        tables = angles.cos(), angles.sin()
        if self.scale is None or self.scale_base is None:
            self._cos_cached, self._sin_cached = (each.to(dtype) for each in tables)
            return
        decay = self.scale.to(places) ** ((places - seqlen // 2) / self.scale_base)
        self._cos_cached, self._sin_cached = ((each * decay).to(dtype) for each in tables)
        self._cos_k_cached, self._sin_k_cached = ((each / decay).to(dtype) for each in tables)

    def forward(
        self,
        qkv: Tensor,
        kv: Tensor | None = None,
        seqlen_offset: int | Tensor = 0,
        max_seqlen: int | None = None,
        num_heads_q: int | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """In place. With `kv`, the first argument is the query alone."""
        if max_seqlen is None and not isinstance(seqlen_offset, Tensor):
            max_seqlen = qkv.size(1) + seqlen_offset
        if max_seqlen is not None:
            self._update_cos_sin_cache(max_seqlen, device=qkv.device, dtype=qkv.dtype)
        elif self._cos_cached is None:
            raise RuntimeError("With a tensor as seqlen_offset, the first call needs max_seqlen.")
        of_query = self._cos_cached, self._sin_cached
        of_key = of_query if self.scale is None else (self._cos_k_cached, self._sin_k_cached)
        if kv is None:
            return apply_rotary_emb_qkv_(
                qkv, *of_query, *of_key, self.interleaved, seqlen_offset, num_heads_q
            )
        q = apply_rotary_emb(qkv, *of_query, self.interleaved, True, seqlen_offset)
        return q, apply_rotary_emb_kv_(kv, *of_key, self.interleaved, seqlen_offset)
