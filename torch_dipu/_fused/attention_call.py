"""How `dipu::attend` runs: it reads the lengths, and calls the vendor's fused op if any."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_dipu import _C
from torch_dipu._fused import attention as fused
from torch_dipu._fused.attention_plan import Span, spans_between, spans_of_rows
from torch_dipu._fused.attention_sequences import Attention
from torch_dipu._fused.attention_tiles import Scoring, has_kernel
from torch_dipu._fused.definition import wide_dtype


class Layout(NamedTuple):
    """Where the sequences are in [rows, places, heads, width]. By default, each fills a row.

    Bounds are running totals, from 0, of sequences that are packed into one row. Lengths end the
    sequences sooner. `key_skips` are the numbers of keys at their starts that are padding.
    """

    query_bounds: Tensor | None = None
    query_lengths: Tensor | None = None
    key_bounds: Tensor | None = None
    key_lengths: Tensor | None = None
    key_skips: Tensor | None = None
    key_rows: Tensor | None = None
    block_table: Tensor | None = None
    added_keys: int = 0  # To `key_lengths`, which then stay the same tensor for all layers.


class Call(NamedTuple):
    """The arguments of `dipu::attend`."""

    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    slopes: Tensor | None
    seed: Tensor | None
    layout: Layout
    scoring: Scoring

    @staticmethod
    def of(arguments: tuple[Any, ...]) -> "Call":
        end = 6 + len(Layout._fields)
        query, key, value, bias, slopes, seed = arguments[:6]
        layout, scoring = Layout(*arguments[6:end]), Scoring(*arguments[end:])
        return Call(query, key, value, bias, slopes, seed, layout, scoring)

    def attention(self) -> Attention:
        """Reads the lengths, and checks them."""
        return Attention(
            *(self.query, self.key, self.value, self._queries(), self._keys(), self.scoring),
            slopes=self.slopes,
            bias=self.bias,
            block_table=self.layout.block_table,
            seed=0 if self.seed is None else int(self.seed),
        )

    def _queries(self) -> tuple[Span, ...]:
        spans = _spans(self.query, self.layout.query_bounds)
        if self.layout.query_lengths is None:
            return spans
        lengths = _read(self.layout.query_lengths)
        return tuple(Span(*span[:2], each) for span, each in zip(spans, lengths, strict=True))

    def _keys(self) -> tuple[Span, ...]:
        layout = self.layout
        spans = _spans(self.key, layout.key_bounds)
        lengths = None
        if layout.key_lengths is not None:
            lengths = tuple(each + layout.added_keys for each in _read(layout.key_lengths))
        if layout.block_table is not None or layout.key_bounds is None:
            if lengths is None and layout.key_bounds is not None:
                lengths = tuple(span.length for span in spans)
            count = count_sequences(self.query, layout)
            spans = spans_of_rows(lengths or (self.key.size(1),) * count)
        elif lengths is not None:
            spans = tuple(Span(0, span.start, n) for span, n in zip(spans, lengths, strict=True))
        if layout.key_rows is not None:
            rows = _read(layout.key_rows)
            spans = tuple(Span(row, *span[1:]) for span, row in zip(spans, rows, strict=True))
        if layout.key_skips is not None:
            spans = tuple(
                Span(row, start + skip, length - skip) if skip < length else Span(row, start, 0)
                for (row, start, length), skip in zip(spans, _read(layout.key_skips), strict=True)
            )
        return spans


def _read(integers: Tensor) -> tuple[int, ...]:
    return tuple(integers.tolist() if integers.is_cpu else _C.read_integers(integers))


def _spans(tensor: Tensor, bounds: Tensor | None) -> tuple[Span, ...]:
    if bounds is None:
        return spans_of_rows((tensor.size(1),) * tensor.size(0))
    return spans_between(_read(bounds))


def count_sequences(query: Tensor, layout: Layout) -> int:
    return query.size(0) if layout.query_bounds is None else layout.query_bounds.numel() - 1


def _ends(spans: tuple[Span, ...], tensor: Tensor) -> list[int] | None:
    """The running totals, if the sequences fill the tensor in order."""
    places, ends, end = tensor.size(1), [], 0
    for row, start, length in spans:
        if row * places + start != end:
            return None
        end += length
        ends.append(end)
    return ends if end == tensor.size(0) * places else None


def _fused_options(op: str, attention: Attention) -> tuple[Any, ...] | None:
    """The last arguments of a fused op, if the vendor has a kernel for it and it fits the call."""
    scoring = attention.scoring
    if attention.query.is_cpu or not has_kernel(op):
        return None
    if scoring.dropout or scoring.chunk or attention.bias is not None:
        return None
    has_windows = scoring.window_left >= 0 or scoring.window_right >= 0
    pairs = zip(attention.queries, attention.keys, strict=True)
    if not scoring.aligns_ends and has_windows and any(q.length != k.length for q, k in pairs):
        return None
    return *scoring[:4], attention.slopes


def _varlen_arguments(attention: Attention) -> tuple[Any, ...] | None:
    options = _fused_options("dipu::varlen_attention", attention)
    if options is None or attention.block_table is not None:
        return None
    ends = _ends(attention.queries, attention.query), _ends(attention.keys, attention.key)
    return None if None in ends else (*ends, *options)


def _try_paged(attention: Attention) -> Tensor | None:
    options = _fused_options("dipu::paged_attention", attention)
    query, table = attention.query, attention.block_table
    if options is None or table is None or any(span.start for span in attention.keys):
        return None
    if len({span.length for span in attention.queries}) != 1 or not _ends(attention.queries, query):
        return None
    batch = query.reshape(len(table), attention.queries[0].length, *query.shape[2:])
    lengths = [span.length for span in attention.keys]
    output = fused.paged_attention(
        batch, attention.key, attention.value, table.int(), lengths, *options
    )
    return output.view(*query.shape[:3], output.size(3))


def forward(wants_logsumexp: bool, *arguments: Any) -> tuple[Tensor, Tensor]:
    attention = Call.of(arguments).attention()
    inputs = query, _, _ = attention.query, attention.key, attention.value
    rows, places, heads, _ = query.shape
    with torch._C._DisableAutocast():
        if not wants_logsumexp and (output := _try_paged(attention)) is not None:
            return output, query.new_empty((rows, heads, places), dtype=wide_dtype(query))
        if (others := _varlen_arguments(attention)) is None:
            return attention.forward(wants_logsumexp)
        output, totals = fused.varlen_attention(*(each.flatten(0, 1) for each in inputs), *others)
    totals = totals.view(heads, rows, places).transpose(0, 1).contiguous()
    return output.unflatten(0, (rows, places)), totals


def backward(
    grad: Tensor, output: Tensor, logsumexp: Tensor, wants_bias: bool, *arguments: Any
) -> tuple[Tensor, ...]:
    attention = Call.of(arguments).attention()
    inputs, bias = (attention.query, attention.key, attention.value), attention.bias
    if (others := _varlen_arguments(attention)) is not None:
        gradients = fused.varlen_attention_backward(
            *(each.flatten(0, 1) for each in (grad, *inputs, output)),
            logsumexp.transpose(0, 1).flatten(1),
            *others,
        )
        pairs = zip(gradients, inputs, strict=True)
        return *(part.view(each.shape) for part, each in pairs), grad.new_empty(0)
    if bias is None or not wants_bias:
        return *attention.backward(grad, output, logsumexp), grad.new_empty(0)
    to_bias = bias.new_zeros(bias.shape, dtype=wide_dtype(bias))
    return *attention.backward(grad, output, logsumexp, to_bias), to_bias.to(bias.dtype)
