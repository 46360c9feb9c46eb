"""What versions 2 and 3 of flash-attn's interface share."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torch_dipu._fused.attention_call import Layout
from torch_dipu._fused.attention_checks import check_table
from torch_dipu._fused.attention_tiles import Scoring
from torch_dipu._fused.definition import described
from torch_dipu._supplied import rotation
from torch_dipu._supplied.attention import default_scale


def scoring_of(
    q: Tensor,
    softmax_scale: float | None,
    causal: bool,
    window_size: Sequence[int],
    softcap: float,
    dropout_p: float = 0.0,
    chunk: int = 0,
) -> Scoring:
    if window_size is None or isinstance(window_size, int) or len(window_size) != 2:
        raise RuntimeError(
            f"window_size must be a pair (left, right), with -1 for no limit, not {window_size}."
        )
    left, right = (max(int(each), -1) for each in window_size)
    scale, cap = default_scale(softmax_scale, q), max(float(softcap), 0.0)
    return Scoring(scale, left, 0 if causal else right, cap, float(dropout_p), True, int(chunk))


def as_row(name: str, packed: Tensor) -> Tensor:
    if packed.dim() != 3:
        raise RuntimeError(
            f"With cu_seqlens, `{name}` must be [tokens, heads, width], but is {described(packed)}."
        )
    return packed.unsqueeze(0)


def unpack(name: str, packed: Tensor, count: int) -> tuple[Tensor, ...]:
    if packed.dim() < 4 or packed.size(-3) != count:
        raise RuntimeError(
            f"`{name}` must be [..., {count}, heads, width], but is {described(packed)}."
        )
    return packed.unbind(-3)


class Rotary(NamedTuple):
    cos: Tensor
    sin: Tensor
    interleaved: bool
    offsets: int | Tensor

    def apply(self, x: Tensor, bounds: Tensor | None, advances: bool = True) -> Tensor:
        """Unless it `advances`, all tokens of a sequence have the place of its first."""
        places: Tensor | slice
        if advances:
            places = rotation.places_of(x, self.offsets, bounds)
        elif bounds is None:
            places = rotation.places_of(x[:, :1], self.offsets, None)
        else:
            places = rotation.places_of(x, self.offsets, bounds)
            places = places - rotation.locate(x.size(0), bounds)[1]  # type: ignore[operator]
        cos, sin = rotation.rows_of(self.cos, places), rotation.rows_of(self.sin, places)
        return rotation.rotate(x, cos, sin, self.interleaved)


class Cache(NamedTuple):
    """Nothing here reads a tensor on the CPU."""

    keys: Tensor
    values: Tensor
    lengths: int | Tensor | None
    rows: Tensor | None
    left_padding: Tensor | None
    table: Tensor | None

    def step(
        self,
        q: Tensor,
        new: tuple[Tensor | None, Tensor | None],
        tables: tuple[Tensor | None, Tensor | None],
        interleaved: bool,
        scoring: Scoring,
        query_bounds: Tensor | None = None,
        new_bounds: Tensor | None = None,
        rotary_offsets: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor, Layout]:
        """Rotates, appends the new keys and values, and gives what attention then takes."""
        (k, v), (cos, sin) = new, tables
        count = q.size(0) if query_bounds is None else query_bounds.numel() - 1
        self._check(q, count, query_bounds is not None)
        if (k is None) != (v is None) or (cos is None) != (sin is None):
            raise RuntimeError("Give both or neither of k and v, and of rotary_cos and rotary_sin.")
        if k is None or v is None:
            if cos is not None:
                raise RuntimeError("rotary_cos and rotary_sin need new keys and values, k and v.")
            return q, *self._reach(count, 0, query_bounds)

        lengths = self._check_new(k, v, count, new_bounds is not None)
        if cos is not None and sin is not None:
            offsets = lengths if rotary_offsets is None else rotary_offsets
            rotary = Rotary(cos, sin, interleaved, offsets)
            advances = scoring.window_left >= 0 or scoring.window_right >= 0 or scoring.chunk > 0
            q, k = rotary.apply(q, query_bounds, advances), rotary.apply(k, new_bounds)
        self._append(k, v, lengths, new_bounds)
        if new_bounds is None:
            return q, *self._reach(count, k.size(1), query_bounds)
        grown = self._replace(lengths=new_bounds.diff() + lengths)
        return q, *grown._reach(count, 0, query_bounds)

    def _capacity(self) -> int:
        return self.keys.size(1) * (1 if self.table is None else self.table.size(1))

    def _check(self, q: Tensor, count: int, is_packed: bool) -> None:
        if q.dim() != 4 - is_packed or self.keys.dim() != 4 or self.values.dim() != 4:
            raise RuntimeError(
                f"q must have {4 - is_packed} dimensions and the caches 4, but they are "
                f"{described(q)}, {described(self.keys)} and {described(self.values)}."
            )
        if self.table is not None:
            check_table(self.table, count)
            if self.rows is not None:
                raise RuntimeError("A paged cache takes no cache_batch_idx. Index its table.")
        for name, given in [("cache_seqlens", self.lengths), ("cache_batch_idx", self.rows)]:
            if isinstance(given, Tensor) and (given.shape != (count,) or given.is_floating_point()):
                raise RuntimeError(f"{name} must be int32[{count}], but is {described(given)}.")

    def _check_new(self, k: Tensor, v: Tensor, count: int, is_packed: bool) -> int | Tensor:
        for new, cache in [(k, self.keys), (v, self.values)]:
            if (
                new.dim() != 4 - is_packed
                or new.shape[:-1] != k.shape[:-1]
                or new.shape[-2:] != cache.shape[-2:]
                or new.dtype != cache.dtype
                or not (is_packed or new.size(0) == count)
            ):
                raise RuntimeError(
                    f"For {count} sequences, the new {described(new)} does not fit its cache, "
                    f"{described(cache)}."
                )
        if self.lengths is None:
            raise RuntimeError("New keys and values need cache_seqlens, which says where they go.")
        if not isinstance(self.lengths, Tensor) and not is_packed:
            self._check_length(self.lengths + k.size(1))
        return self.lengths

    def _check_length(self, length: int) -> None:
        if not 0 <= length <= self._capacity():
            raise RuntimeError(f"A cache of {self._capacity()} places cannot hold {length} tokens.")

    def _append(self, k: Tensor, v: Tensor, lengths: int | Tensor, bounds: Tensor | None) -> None:
        places = rotation.places_of(k, lengths, bounds)
        rows: Tensor | slice
        if isinstance(places, slice) and self.table is None:
            rows = slice(k.size(0)) if self.rows is None else self.rows.long()
        else:
            if isinstance(places, slice):
                places = torch.arange(places.start, places.stop, device=k.device)[None]
            if bounds is None:
                rows = torch.arange(k.size(0), device=k.device)[:, None]
            else:
                rows = rotation.locate(k.size(0), bounds)[0]
            if self.table is not None:
                block_size = self.keys.size(1)
                rows, places = self.table[rows, places // block_size].long(), places % block_size
            elif self.rows is not None:
                rows = self.rows[rows].long()
        self.keys[rows, places] = k
        self.values[rows, places] = v

    def _reach(
        self, count: int, added: int, query_bounds: Tensor | None
    ) -> tuple[Tensor, Tensor, Layout]:
        layout = Layout(
            query_bounds, key_skips=self.left_padding, key_rows=self.rows, block_table=self.table
        )
        if isinstance(self.lengths, Tensor):
            layout = layout._replace(key_lengths=self.lengths, added_keys=added)
            return self.keys, self.values, layout
        length = self._capacity() if self.lengths is None else self.lengths + added
        self._check_length(length)
        if self.table is not None:
            lengths = self.table.new_full((count,), length)
            return self.keys, self.values, layout._replace(key_lengths=lengths)
        rows = slice(count if self.rows is None else None)
        return self.keys[rows, :length], self.values[rows, :length], layout
