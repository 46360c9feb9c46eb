"""Attention over any sequences, made of other ops: it gathers batches, and scatters their results.

Tensors are [rows, places, heads, width], and the logsumexp is [rows, heads, places].
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torch_dipu._fused.attention_checks import check_results, check_slopes, check_table
from torch_dipu._fused.attention_plan import Group, Span, Tokens, check_spans, plan, upload
from torch_dipu._fused.attention_tiles import Batch, Scoring, multiplies_matrices
from torch_dipu._fused.definition import wide_dtype

# The multiplications that could be done in the time that one more batch takes to launch.
_LAUNCH_COST_ON_CPU = 1 << 21
_LAUNCH_COST_ON_CHIP = 1 << 27


class _Side:
    """Moves the queries or the keys of a group between their tensors and the batch."""

    def __init__(self, tokens: Tokens, model: Tensor, table: Tensor | None = None) -> None:
        self._tokens = tokens
        self._is_view = tokens.is_view and table is None
        if table is not None:
            block_size = model.size(1)
            entries, offsets = upload(tokens.indices(table.size(1), block_size), model.device)
            blocks = table.flatten().index_select(0, entries)
            self._sources = torch.add(offsets, blocks, alpha=block_size)
        elif not tokens.is_view:
            self._sources, self._targets = upload(tokens.indices(model.size(1)), model.device)

    def take(self, tensor: Tensor) -> Tensor:
        if self._is_view:
            return self._tokens.view_of(tensor).transpose(1, 2)
        rows, places = tensor.shape[:2]
        if rows == 1 or tensor.stride(0) == places * tensor.stride(1):
            return self._batch(tensor.flatten(0, 1).index_select(0, self._sources))
        return self._batch(tensor[self._sources // places, self._sources % places])

    def take_result(self, result: "_Result") -> Tensor:
        """Padding gets the result's spare entry."""
        if self._is_view:
            return self.take(result.tensor)
        return self._batch(result.entries[self._targets])

    def put(self, result: "_Result", batch: Tensor) -> None:
        if self._is_view:
            self.take(result.tensor).copy_(batch)
        else:
            tokens = batch.transpose(1, 2).flatten(0, 1).to(result.entries.dtype)
            result.entries.index_put_((self._targets,), tokens)

    def _batch(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(0, (-1, self._tokens.longest)).transpose(1, 2)


class _Result:
    """A tensor that has a spare token, to which padding is written."""

    def __init__(self, shape: tuple[int, ...], model: Tensor, fill: float | None) -> None:
        # The spare token comes last, as the entry -1, so that the tensor starts its storage.
        self.entries = model.new_empty((shape[0] * shape[1] + 1, *shape[2:]))
        if fill is not None:
            self.entries.fill_(fill)
        self.tensor = self.entries[:-1].view(shape)


def _with_adjacent_features(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def _covers(sides: list[Tokens], tensor: Tensor) -> bool:
    return sum(sum(side.lengths) for side in sides) == tensor.size(0) * tensor.size(1)


@dataclass
class Attention:
    """With a `block_table`, the keys' spans are places in its rows, and there is no backward."""

    query: Tensor
    key: Tensor
    value: Tensor
    queries: tuple[Span, ...]
    keys: tuple[Span, ...]
    scoring: Scoring
    slopes: Tensor | None = None  # [heads] or [sequences, heads].
    bias: Tensor | None = None  # Only for a dense batch, which is one group.
    block_table: Tensor | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        self._check()
        self.query, self.key, self.value = map(
            _with_adjacent_features, (self.query, self.key, self.value)
        )
        self._generator = None
        if self.scoring.dropout:
            self._generator = torch.Generator(self.query.device).manual_seed(self.seed)
        is_chip = not self.query.is_cpu and multiplies_matrices()
        self._groups = plan(
            self.queries,
            self._keys_in_reach(),
            self.query.size(2) * self.query.size(3),
            _LAUNCH_COST_ON_CHIP if is_chip else _LAUNCH_COST_ON_CPU,
        )
        if self.query.numel() == 0:
            self._groups = []

    def forward(self, wants_logsumexp: bool = True) -> tuple[Tensor, Tensor]:
        """Tokens of no sequence get zeros. A logsumexp that is not wanted may hold anything."""
        query = self.query
        shape = (*query.shape[:3], self.value.size(3))
        wide = query.new_empty((), dtype=wide_dtype(query))
        is_covered = _covers([group.queries for group in self._groups], query)
        with torch._C._DisableAutocast():
            if is_covered and len(self._groups) == 1 and self._groups[0].queries.is_view:
                batch, totals = self._batch(self._groups[0])[0].forward(wants_logsumexp)
                whole = batch.transpose(1, 2).to(query.dtype).contiguous().view(shape)
                if totals is None or not wants_logsumexp:
                    return whole, wide.new_empty((shape[0], shape[2], shape[1]))
                return whole, totals.transpose(1, 2).reshape(shape[:3]).transpose(1, 2).contiguous()
            output = _Result(shape, query, None if is_covered else 0)
            logsumexp = _Result(shape[:3], wide, math.inf)
            for group in self._groups:
                inputs, queries, _ = self._batch(group)
                batch, totals = inputs.forward(wants_logsumexp)
                queries.put(output, batch)
                if totals is not None and wants_logsumexp:
                    queries.put(logsumexp, totals)
            return output.tensor, logsumexp.tensor.transpose(1, 2).contiguous()

    def backward(
        self, gradient: Tensor, output: Tensor, logsumexp: Tensor, to_bias: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """That of the bias is added to `to_bias`."""
        inputs = self.query, self.key, self.value
        check_results(self.query, self.value, gradient, output, logsumexp)
        gradient, output = map(_with_adjacent_features, (gradient, output))
        groups = self._groups
        has_all_keys = _covers([group.keys for group in groups], self.key)
        covered = [_covers([group.queries for group in groups], self.query), *[has_all_keys] * 2]
        # An infinite logsumexp keeps the padding's rows out of every gradient.
        totals = _Result(self.query.shape[:3], logsumexp, math.inf)
        totals.tensor.copy_(logsumexp.transpose(1, 2))

        def differentiate(group: Group) -> list[tuple[_Side, Tensor]]:
            batch, queries, keys = self._batch(group)
            given = queries.take(gradient), queries.take(output), queries.take_result(totals)
            return list(zip((queries, keys, keys), batch.backward(*given, to_bias), strict=True))

        with torch._C._DisableAutocast():
            if all(covered) and len(groups) == 1 and all(side.is_view for side in groups[0][1:]):
                to_query, to_key, to_value = (
                    part.transpose(1, 2).to(each.dtype).contiguous().view(each.shape)
                    for each, (_, part) in zip(inputs, differentiate(groups[0]), strict=True)
                )
                return to_query, to_key, to_value
            results = [
                _Result(each.shape, each, None if is_covered else 0)
                for each, is_covered in zip(inputs, covered, strict=True)
            ]
            for group in groups:
                for result, (side, part) in zip(results, differentiate(group), strict=True):
                    side.put(result, part)
            return results[0].tensor, results[1].tensor, results[2].tensor

    def _check(self) -> None:
        count = len(self.queries)
        if len(self.keys) != count:
            raise RuntimeError(
                f"Attention has {count} sequences of queries, but {len(self.keys)} of keys."
            )
        check_slopes(self.slopes, count, self.query.size(2))
        rows, places = self.key.shape[:2]
        if self.block_table is not None:
            check_table(self.block_table, count)
            rows, places = count, places * self.block_table.size(1)
        check_spans("queries", self.queries, *self.query.shape[:2])
        check_spans("keys", self.keys, rows, places)

    def _keys_in_reach(self) -> tuple[Span, ...]:
        """A long cache need not be read beyond the window."""
        scoring = self.scoring
        counts_from_start = not scoring.aligns_ends or scoring.chunk or self.bias is not None
        if scoring.window_left < 0 or counts_from_start:
            return self.keys
        spans = []
        for query, (row, start, length) in zip(self.queries, self.keys, strict=True):
            unseen = max(0, length - query.length - scoring.window_left)
            spans.append(Span(row, start + unseen, length - unseen))
        return tuple(spans)

    def _for_each_sequence(self, numbers: list[int] | tuple[int, ...]) -> Tensor:
        return upload(torch.tensor(numbers, device="cpu"), self.query.device).view(-1, 1, 1, 1)

    def _batch(self, group: Group) -> tuple[Batch, _Side, _Side]:
        queries = _Side(group.queries, self.query)
        keys = _Side(group.keys, self.key, self.block_table)
        surplus = [k - q for q, k in zip(group.queries.lengths, group.keys.lengths, strict=True)]
        scoring, slopes = self.scoring, self.slopes
        if slopes is not None:
            if slopes.dim() == 2 and group.members != tuple(range(len(slopes))):
                slopes = slopes.index_select(0, self._for_each_sequence(group.members).flatten())
            slopes = slopes.reshape(-1, slopes.size(-1), 1, 1)
        batch = Batch(
            queries.take(self.query),
            keys.take(self.key),
            keys.take(self.value),
            scoring if any(surplus) else scoring._replace(aligns_ends=True),
            surplus[0] if len(set(surplus)) == 1 else self._for_each_sequence(surplus),
            self._for_each_sequence(group.keys.lengths) if group.keys.is_padded else None,
            slopes,
            self.bias,
            self._generator,
        )
        return batch, queries, keys
