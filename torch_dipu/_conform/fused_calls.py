"""Calls of dipu's own fused ops, for which PyTorch has no samples. Most have a model's sizes."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from torch_dipu._conform.trees import Arguments, map_tensors

_Calls = Iterator[tuple[Any, ...]]
_Draw = Callable[..., Tensor]

_ops = torch.ops.dipu
_NO_WINDOW, _CAUSAL = (-1, -1), (-1, 0)


def _delay(draw: _Draw) -> _Calls:
    yield from ((x, 1000) for (x,) in _swiglu(draw))


def _swiglu(draw: _Draw) -> _Calls:
    yield (draw(2, 5, 1536),)
    yield (draw(3, 64) * 40,)  # Where exp overflows.
    yield (draw(7, 38),)
    yield (draw(2),)


def _swiglu_backward(draw: _Draw) -> _Calls:
    for (x,) in _swiglu(draw):
        yield draw(*x.shape[:-1], x.shape[-1] // 2), x


def _rotary(draw: _Draw) -> _Calls:
    """The angles' halves differ, which shows a kernel that reads only one."""
    for shape, angles, interleaved in [
        ((2, 9, 4, 128), (9, 1, 128), False),
        ((2, 9, 4, 64), (1, 9, 1, 64), True),
        ((3, 4, 5, 64), (3, 1, 5, 64), False),
        ((5, 8, 2, 32), (2, 32), False),
        ((4, 1, 8, 128), (4, 1, 1, 128), True),
        ((11, 3, 10), (11, 1, 10), False),
        ((2, 3, 4, 16), (2, 3, 1, 16), True),
    ]:
        yield draw(*shape), draw(*angles), draw(*angles), interleaved
    yield draw(6, 2, 64), draw(6, 1, 64).float(), draw(6, 1, 64).float(), False


def _add_rms_norm(draw: _Draw) -> _Calls:
    yield draw(2, 3, 4096), draw(2, 3, 4096), draw(4096), 1e-6
    yield draw(5, 67) / 8, draw(5, 67) / 8, draw(67), 0.25
    yield draw(3, 1024) * 300, draw(3, 1024), draw(1024), 1e-5  # Squares beyond float16.
    yield draw(4, 256), draw(4, 256), draw(256).float(), 1e-5
    yield draw(33), draw(33), draw(33), 1e-5


def _rms_norm_backward(draw: _Draw) -> _Calls:
    for arguments in _add_rms_norm(draw):
        _, total, roots = _ops.add_rms_norm(*arguments)
        yield draw(*total.shape), total, roots, arguments[2]


def _varlen_attention(draw: _Draw) -> _Calls:
    for rows, keys, heads, width, window, softcap, has_slopes in [
        ([5, 40, 1], [5, 40, 1], (4, 2), 128, _CAUSAL, 0.0, False),
        ([7, 3], [2, 19], (3, 3), 64, _NO_WINDOW, 0.0, False),
        ([2, 0, 9], [11, 0, 30], (2, 1), 64, _CAUSAL, 0.0, False),
        ([17, 6], [17, 12], (2, 2), 32, (4, 2), 0.0, False),
        ([6, 3], [2, 0], (2, 2), 32, _CAUSAL, 0.0, False),  # Some rows see no key.
        ([9, 4], [9, 8], (2, 1), 32, (3, 0), 2.0, False),
        ([9, 4], [9, 8], (4, 2), 32, _CAUSAL, 0.0, True),
    ]:
        query = draw(sum(rows), heads[0], width)
        key, value = (draw(sum(keys), heads[1], width) for _ in range(2))
        ends = [list(itertools.accumulate(each)) for each in (rows, keys)]
        slopes = torch.rand(heads[0]) if has_slopes else None
        yield query, key, value, *ends, 1.3 / math.sqrt(width), *window, softcap, slopes


def _varlen_attention_backward(draw: _Draw) -> _Calls:
    for arguments in _varlen_attention(draw):
        results = _ops.varlen_attention(*arguments)
        yield draw(*results[0].shape), *arguments[:3], *results, *arguments[3:]


def _pages(draw: _Draw, lengths: list[int], block: int, *token: int) -> tuple[Tensor, ...]:
    """Both caches and their table. What no sequence uses is NaN, or -1."""
    counts = [math.ceil(length / block) for length in lengths]
    caches = draw(2, sum(counts) + 1, block, *token).fill_(math.nan)
    table = torch.full((len(lengths), max(counts) + 1), -1, dtype=torch.int32)
    owned = torch.randperm(sum(counts) + 1)[:-1].split(counts)
    for row, blocks, length in zip(table, owned, lengths, strict=True):
        row[: len(blocks)] = blocks
        places = torch.arange(length)
        caches[:, blocks[places // block], places % block] = draw(2, length, *token)
    return caches[0].clone(), caches[1].clone(), table


def _paged_attention(draw: _Draw) -> _Calls:
    for rows, lengths, block, heads, width, window, softcap, has_slopes in [
        (1, [40, 1, 16], 16, (8, 2), 128, _CAUSAL, 0.0, False),
        (3, [130, 3], 128, (4, 2), 64, _CAUSAL, 0.0, False),
        (1, [0, 257], 256, (2, 2), 64, _NO_WINDOW, 0.0, False),
        (4, [140, 9], 128, (2, 1), 32, (20, 0), 0.0, False),
        (1, [50, 7], 16, (2, 1), 32, (20, 0), 0.0, False),
        (2, [21, 5], 16, (2, 2), 32, _CAUSAL, 2.0, True),
    ]:
        query = draw(len(lengths), rows, heads[0], width)
        pages = _pages(draw, lengths, block, heads[1], width)
        slopes = torch.rand(heads[0]) if has_slopes else None
        yield query, *pages, lengths, 1.3 / math.sqrt(width), *window, softcap, slopes


_CALLS: dict[str, Callable[[_Draw], _Calls]] = {
    "dipu::delay": _delay,
    "dipu::swiglu": _swiglu,
    "dipu::swiglu_backward": _swiglu_backward,
    "dipu::rotary_embedding": _rotary,
    "dipu::rotary_embedding_backward": _rotary,
    "dipu::add_rms_norm": _add_rms_norm,
    "dipu::rms_norm_backward": _rms_norm_backward,
    "dipu::varlen_attention": _varlen_attention,
    "dipu::varlen_attention_backward": _varlen_attention_backward,
    "dipu::paged_attention": _paged_attention,
}


def fused_calls_of(op: OpOverload, dtype: torch.dtype) -> Iterator[Arguments]:
    if dtype.is_floating_point and op.name() in _CALLS:
        for arguments in _CALLS[op.name()](lambda *shape: torch.randn(shape).to(dtype)):
            yield map_tensors(Tensor.cuda, arguments), {}
