"""Sorts sequences of different lengths into few batches, with little padding and little copying.

Tensors are [rows, places, heads, width]. Packed sequences share one row, and a dense batch or a
cache has a row for each sequence.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# Costs are counted in multiplications. Copying an element takes as long as this many.
_COPY_COST = 16
# Larger gathers no longer fit the processor's caches.
_MOST_GATHERED_ELEMENTS = 1 << 20


class Span(NamedTuple):
    row: int
    start: int
    length: int


class Group(NamedTuple):
    """Sequences that are computed together, each padded to the longest."""

    members: tuple[int, ...]
    queries: "Tokens"
    keys: "Tokens"


@functools.lru_cache(maxsize=8)
def spans_between(bounds: tuple[int, ...]) -> tuple[Span, ...]:
    return tuple(Span(0, start, end - start) for start, end in itertools.pairwise(bounds))


@functools.lru_cache(maxsize=8)
def spans_of_rows(lengths: tuple[int, ...]) -> tuple[Span, ...]:
    return tuple(Span(row, 0, length) for row, length in enumerate(lengths))


@functools.lru_cache(maxsize=8)
def check_spans(what: str, spans: tuple[Span, ...], rows: int, places: int) -> None:
    for i, (row, start, length) in enumerate(spans):
        if not 0 <= row < rows:
            raise RuntimeError(f"Sequence {i} has its {what} in row {row}, of {rows} rows.")
        if not 0 <= start <= start + length <= places:
            raise RuntimeError(
                f"Sequence {i} has its {what} from place {start} to {start + length}, but there "
                f"are {places} places. Lengths cannot be negative, and running totals cannot fall."
            )


def upload(numbers: Tensor, device: torch.device) -> Tensor:
    """Does not wait for the device, and can be captured."""
    return numbers if device.type == "cpu" else numbers.pin_memory().to(device, non_blocking=True)


def _step_between(first: Span, second: Span) -> tuple[int, int] | None:
    """In rows and places, if one view can hold both."""
    step = second.row - first.row, second.start - first.start
    return step if first.length == second.length and step in ((1, 0), (0, first.length)) else None


class Tokens:
    """One side of a group: where its queries or its keys are."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans = spans
        self.lengths = [span.length for span in spans]
        self.longest = max(self.lengths)
        steps = set(map(_step_between, spans, spans[1:]))
        self.is_view = len(steps) <= 1 and None not in steps
        self.is_padded = min(self.lengths) < self.longest
        self._shares_row = steps != {(1, 0)}
        self._indices: dict[tuple[int, int], Tensor] = {}

    def view_of(self, tensor: Tensor) -> Tensor:
        """[sequences, longest, ...], if `is_view`."""
        row, start, length = self.spans[0]
        count = len(self.spans)
        if self._shares_row:
            return tensor[row, start : start + count * length].unflatten(0, (count, length))
        return tensor[row : row + count, start : start + length]

    def indices(self, row_size: int, block_size: int = 0) -> Tensor:
        """Two lists on the CPU, each with an entry for each token of the padded batch.

        The first has the token's place, counted over all rows. Padding repeats its sequence's last
        token, since other places may hold NaN. The second has the same, but -1 for padding.
        With `block_size`, they have the entry of a table of blocks, and the place in that block.
        """
        if (known := self._indices.get((row_size, block_size))) is not None:
            return known
        rows, starts, lengths = torch.tensor(self.spans, device="cpu").T.unsqueeze(2)
        steps = torch.arange(self.longest, device="cpu")
        places = starts + torch.minimum(steps, lengths - 1)
        if block_size:
            pair = rows * row_size + places // block_size, places % block_size
        else:
            places = rows * row_size + places
            pair = places, places.masked_fill(steps >= lengths, -1)
        return self._indices.setdefault((row_size, block_size), torch.stack(pair).flatten(1))


def _runs(queries: Sequence[Span], keys: Sequence[Span]) -> list[list[int]]:
    """Neighbours of one size, which a view can hold. Sequences with nothing to do are left out."""
    runs: list[list[int]] = []
    for i, (query, key) in enumerate(zip(queries, keys, strict=True)):
        if query.length == 0 or key.length == 0:
            continue
        last = runs[-1][-1] if runs else None
        if (
            last is not None
            and _step_between(queries[last], query)
            and _step_between(keys[last], key)
        ):
            runs[-1].append(i)
        else:
            runs.append([i])
    return runs


@functools.lru_cache(maxsize=8)  # Every layer of a model asks for the same.
def plan(
    queries: tuple[Span, ...], keys: tuple[Span, ...], token_size: int, launch_cost: int
) -> list[Group]:
    """`token_size` is a query's heads times width, and `launch_cost` that of one more group."""
    worth_a_launch = launch_cost / max(token_size, 1)
    batches: list[list[int]] = []
    short: list[int] = []
    for run in _runs(queries, keys):
        tokens = len(run) * (queries[run[0]].length + keys[run[0]].length)
        if tokens * _COPY_COST > worth_a_launch:
            batches.append(run)
        else:
            short += run

    short.sort(key=lambda i: (-keys[i].length, -queries[i].length))
    batch: list[int] = []
    most_queries = needed_pairs = 0
    for i in short:
        pairs = queries[i].length * keys[i].length
        most_queries = max(most_queries, queries[i].length)
        padded_keys = (len(batch) + 1) * keys[batch[0] if batch else i].length
        wasted_pairs = padded_keys * most_queries - needed_pairs - pairs
        is_large = padded_keys * token_size > max(_MOST_GATHERED_ELEMENTS, launch_cost // 4)
        if not batch or wasted_pairs > worth_a_launch or is_large:
            batch, most_queries, needed_pairs = [], queries[i].length, 0
            batches.append(batch)
        batch.append(i)
        needed_pairs += pairs
    return [
        Group(tuple(each), Tokens([queries[i] for i in each]), Tokens([keys[i] for i in each]))
        for each in batches
    ]
