"""Attention over one batch, a tile of queries at a time, so that memory grows linearly."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from torch_dipu import _C
from torch_dipu._fused.definition import wide_dtype, widened
from torch_dipu._runtime import native_cuda

_SCORES_OF_A_TILE = 1 << 22
_FEWEST_ROWS, _MOST_ROWS = 32, 256


@functools.cache
def has_kernel(op: str) -> bool:
    """Whether the vendor lists one."""
    return not native_cuda.is_active() and _C.has_kernel_for(op)


def multiplies_matrices() -> bool:
    """Whether the device multiplies and copies tiles. If not, the CPU's flash attention is best."""
    has_products = has_kernel("aten::bmm") or has_kernel("dipu::matmul")
    has_copies = has_kernel("aten::copy_") or has_kernel("dipu::copy")
    return native_cuda.is_active() or (has_products and has_copies)


def has_attention_kernel() -> bool:
    return native_cuda.is_active() or has_kernel("aten::scaled_dot_product_attention")


class Scoring(NamedTuple):
    """A query sees the keys within the windows around its place, where -1 is no limit.

    With `aligns_ends` the last query has the last key's place, and otherwise the first has the
    first's. With a `chunk`, it sees only the keys in its own run of so many places.
    """

    scale: float
    window_left: int = -1
    window_right: int = -1
    softcap: float = 0.0
    dropout: float = 0.0
    aligns_ends: bool = True
    chunk: int = 0


class _Tile(NamedTuple):
    rows: slice
    columns: slice


@dataclass
class Batch:
    """Tensors are [sequences, heads, tokens, width]. Rows of padding get meaningless results."""

    query: Tensor
    key: Tensor
    value: Tensor
    scoring: Scoring
    # By how much each sequence has more keys than queries.
    surplus: int | Tensor
    # None if no sequence has padding among its keys.
    key_lengths: Tensor | None = None
    # The next two have four dimensions, and broadcast to the scores.
    slopes: Tensor | None = None
    bias: Tensor | None = None
    # The forward and the backward draw from it in the same order.
    generator: torch.Generator | None = None

    def __post_init__(self) -> None:
        queries, keys = self.query.size(2), self.key.size(2)
        aligns_ends = self.scoring.aligns_ends
        behind, ahead = (keys, queries) if aligns_ends else (queries, keys)
        left, right = self.scoring.window_left, self.scoring.window_right
        self._left = left if 0 <= left < behind - 1 else None
        self._right = right if 0 <= right < ahead - 1 else None
        self._shift = self.surplus if aligns_ends else 0
        if self._right == 0 and aligns_ends:
            self.key_lengths = None  # The padding lies in every query's future.
        self._varies_by_row = (
            self._left is not None
            or self._right is not None
            or self.scoring.chunk > 0
            or self.slopes is not None
        )

    def forward(self, wants_logsumexp: bool) -> tuple[Tensor, Tensor | None]:
        """The output, and the logsumexp [sequences, heads, tokens]."""
        if self._fits_cpu_kernel():
            attend = self._attend_on_cpu
        elif not wants_logsumexp and self._fits_vendors_kernel():
            attend = self._attend_by_vendor
        else:
            attend = self._attend_by_products
        tiles = list(self._tiles(is_fused=attend != self._attend_by_products))
        if len(tiles) == 1 and tiles[0].rows == slice(0, self.query.size(2)):
            return attend(tiles[0])
        output = _tokens_outermost(self.query, self.value.size(3), self.query.dtype)
        dtype = wide_dtype(self.query)
        logsumexp = self.query.new_full(self.query.shape[:3], math.inf, dtype=dtype)
        for tile in tiles:
            output[:, :, tile.rows], totals = attend(tile)
            if totals is not None:
                logsumexp[:, :, tile.rows] = totals
        return output, logsumexp

    def backward(
        self, gradient: Tensor, output: Tensor, logsumexp: Tensor, to_bias: Tensor | None
    ) -> tuple[Tensor, ...]:
        """The gradients of query, key and value. That of the bias is added to `to_bias`."""
        is_fused = self._fits_cpu_kernel() and to_bias is None
        tiles = list(self._tiles(is_fused))

        def differentiate(tile: _Tile) -> tuple[Tensor, ...]:
            results = (each[:, :, tile.rows] for each in (gradient, output, logsumexp))
            if is_fused:
                return self._differentiate_on_cpu(tile, *results)
            return self._differentiate_by_products(tile, to_bias, *results)

        if tiles == [self._whole()]:
            return differentiate(tiles[0])
        dtype = wide_dtype(self.query)
        to_query = _tokens_outermost(self.query, self.query.size(3), self.query.dtype)
        to_key = _tokens_outermost(self.key, self.key.size(3), dtype)
        to_value = _tokens_outermost(self.value, self.value.size(3), dtype)
        for tile in tiles:
            to_query[:, :, tile.rows], key_part, value_part = differentiate(tile)
            to_key[:, :, tile.columns].add_(key_part)
            to_value[:, :, tile.columns].add_(value_part)
        return to_query, to_key, to_value

    def _is_plain(self) -> bool:
        return (
            self.scoring.softcap <= 0
            and self.scoring.dropout == 0
            and self.query.size(3) == self.value.size(3)
        )

    def _fits_cpu_kernel(self) -> bool:
        # That kernel scales its causal mask too, which gives NaN unless the scale is positive.
        is_reachable = self.query.is_cpu or not multiplies_matrices()
        return is_reachable and self._is_plain() and self.scoring.scale > 0

    def _fits_vendors_kernel(self) -> bool:
        has_only_bools = self.slopes is None and self.bias is None
        return has_attention_kernel() and self._is_plain() and has_only_bools

    def _is_only_causal(self) -> bool:
        """Whether `is_causal` says all that there is to say."""
        return (
            self._right == 0
            and isinstance(self._shift, int)
            and self._shift == self.scoring.chunk == 0
            and all(each is None for each in (self._left, self.key_lengths, self.slopes, self.bias))
        )

    def _whole(self) -> _Tile:
        return _Tile(slice(0, self.query.size(2)), slice(0, self.key.size(2)))

    def _tiles(self, is_fused: bool) -> Iterator[_Tile]:
        """They leave out what no query sees."""
        if is_fused and (not self._varies_by_row or self._is_only_causal()):
            yield self._whole()
            return
        count, heads, queries, _ = self.query.shape
        keys = self.key.size(2)
        step = min(max(_SCORES_OF_A_TILE // (count * heads * keys), _FEWEST_ROWS), _MOST_ROWS)
        for first in range(0, queries, step):
            end = min(first + step, queries)
            low, high = 0, keys
            if isinstance(self._shift, int):
                if self._left is not None:
                    low = max(low, first + self._shift - self._left)
                if self._right is not None:
                    high = min(high, end + self._shift + self._right)
            if low < high:
                yield _Tile(slice(first, end), slice(low, high))

    def _masks(self, tile: _Tile) -> tuple[Tensor | None, Tensor | None]:
        """Which scores are hidden, and what is added to the others."""
        added = None if self.bias is None else _part_of(self.bias, tile)
        if not self._varies_by_row and self.key_lengths is None:
            return None, added
        device = self.query.device
        columns = torch.arange(tile.columns.start, tile.columns.stop, device=device)
        reasons = [] if self.key_lengths is None else [columns >= self.key_lengths]
        if self._varies_by_row:
            rows = torch.arange(tile.rows.start, tile.rows.stop, device=device)
            places = rows.view(1, 1, -1, 1) + self._shift
            if self._left is not None:
                reasons.append(columns < places - self._left)
            if self._right is not None:
                reasons.append(columns > places + self._right)
            if chunk := self.scoring.chunk:
                reasons.append(columns // chunk != places // chunk)
            if self.slopes is not None:
                slopes = self.slopes.to(wide_dtype(self.query))
                penalty = (columns - places).abs() * -slopes
                added = penalty if added is None else penalty + added
        return (functools.reduce(torch.logical_or, reasons) if reasons else None), added

    def _inputs(self, tile: _Tile) -> tuple[Tensor, Tensor, Tensor]:
        if tile == self._whole():
            return self.query, self.key, self.value
        rows, columns = tile
        return self.query[:, :, rows], self.key[:, :, columns], self.value[:, :, columns]

    def _additive(self, hidden: Tensor | None, added: Tensor | None) -> Tensor | None:
        dtype = wide_dtype(self.query)
        if added is not None and added.dtype != self.query.dtype:
            added = added.to(dtype)
        if hidden is None:
            return added
        shown = hidden.new_zeros((), dtype=dtype) if added is None else added
        return torch.where(hidden, -math.inf, shown)

    def _attend_on_cpu(self, tile: _Tile) -> tuple[Tensor, Tensor | None]:
        is_causal = self._is_only_causal()
        hidden, added = (None, None) if is_causal else self._masks(tile)
        output, logsumexp = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default(
            *self._inputs(tile),
            0.0,
            is_causal,
            attn_mask=self._additive(hidden, added),
            scale=self.scoring.scale,
        )
        if hidden is not None and self._varies_by_row:
            logsumexp.masked_fill_(hidden.all(-1), math.inf)
        return output, logsumexp

    def _differentiate_on_cpu(self, tile: _Tile, *results: Tensor) -> tuple[Tensor, ...]:
        gradient, output, logsumexp = results
        is_causal = self._is_only_causal()
        return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default(
            gradient,
            *self._inputs(tile),
            output,
            logsumexp,
            0.0,
            is_causal,
            attn_mask=None if is_causal else self._additive(*self._masks(tile)),
            scale=self.scoring.scale,
        )

    def _attend_by_vendor(self, tile: _Tile) -> tuple[Tensor, Tensor | None]:
        is_causal = self._is_only_causal()
        hidden = None if is_causal else self._masks(tile)[0]
        output = F.scaled_dot_product_attention(
            *self._inputs(tile),
            attn_mask=None if hidden is None else ~hidden,
            is_causal=is_causal,
            scale=self.scoring.scale,
            enable_gqa=self.query.size(1) != self.key.size(1),
        )
        if hidden is not None and self._varies_by_row:
            output.masked_fill_(hidden.all(-1, keepdim=True), 0)
        return output, None

    def _by_key_head(self, tensor: Tensor) -> Tensor:
        """Makes rows of the heads that share a key, which then need not be repeated."""
        return tensor.reshape(tensor.size(0), self.key.size(1), -1, tensor.size(3))

    def _by_head(self, tensor: Tensor) -> Tensor:
        return tensor.view(tensor.size(0), self.query.size(1), -1, tensor.size(3))

    def _scores(self, tile: _Tile, query: Tensor, key: Tensor) -> tuple[Tensor, Tensor | None]:
        """With them comes the soft cap's hyperbolic tangent, if there is a cap."""
        scale, cap = self.scoring.scale, self.scoring.softcap
        products = self._by_head(query @ key.mT)
        tangent = products.mul_(scale / cap).tanh_() if cap > 0 else None
        scores = products.mul_(scale) if tangent is None else tangent * cap
        hidden, added = self._masks(tile)
        if added is not None:
            scores.add_(added)
        return (scores if hidden is None else scores.masked_fill_(hidden, -math.inf)), tangent

    def _next_dropout(self, weights: Tensor) -> Tensor:
        keep = 1 - self.scoring.dropout
        return torch.empty_like(weights).bernoulli_(keep, generator=self.generator).div_(keep)

    def _attend_by_products(self, tile: _Tile) -> tuple[Tensor, Tensor | None]:
        query, key, value = map(widened, self._inputs(tile))
        scores, _ = self._scores(tile, self._by_key_head(query), key)
        highest = scores.amax(3, keepdim=True)
        is_blind = highest == -math.inf
        weights = scores.sub_(highest.masked_fill_(is_blind, 0)).exp_()
        totals = weights.sum(3, keepdim=True).masked_fill_(is_blind, math.inf)
        if self.scoring.dropout:
            weights.mul_(self._next_dropout(weights))
        output = self._by_head(self._by_key_head(weights) @ value).div_(totals)
        return output, totals.log_().add_(highest).squeeze(3)

    def _differentiate_by_products(
        self, tile: _Tile, to_bias: Tensor | None, *results: Tensor
    ) -> tuple[Tensor, ...]:
        gradient, output, logsumexp = map(widened, results)
        query, key, value = map(widened, self._inputs(tile))
        along_output = (gradient * output).sum(3, keepdim=True)
        query, gradient = self._by_key_head(query), self._by_key_head(gradient)
        scores, tangent = self._scores(tile, query, key)
        kept = weights = scores.sub_(logsumexp.unsqueeze(3)).exp_()
        to_weights = self._by_head(gradient @ value.mT)
        if self.scoring.dropout:
            dropout = self._next_dropout(weights)
            to_weights.mul_(dropout)
            kept = dropout.mul_(weights)
        to_value = self._by_key_head(kept).mT @ gradient
        to_scores = to_weights.sub_(along_output).mul_(weights)
        if to_bias is not None:
            part = _part_of(to_bias, tile)
            part.add_(to_scores.sum_to_size(part.shape))
        if tangent is not None:
            to_scores.mul_(tangent.square_().neg_().add_(1))
        to_products = self._by_key_head(to_scores.mul_(self.scoring.scale))
        return self._by_head(to_products @ key), to_products.mT @ query, to_value


def _part_of(bias: Tensor, tile: _Tile) -> Tensor:
    rows = tile.rows if bias.size(2) > 1 else slice(None)
    return bias[:, :, rows, tile.columns if bias.size(3) > 1 else slice(None)]


def _tokens_outermost(model: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    """Zeros in the layout in which the results leave."""
    count, heads, tokens, _ = model.shape
    return model.new_zeros((count, tokens, heads, width), dtype=dtype).transpose(1, 2)
