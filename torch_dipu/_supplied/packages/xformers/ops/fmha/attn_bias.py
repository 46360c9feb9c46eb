"""Masks. Each says where the sequences are, and how far a query sees within its own."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_dipu._fused.attention_call import Layout
from torch_dipu._supplied.attention import DENSE
from xformers.ops.fmha._lengths import Device, _GappySeqInfo, _PaddedSeqLenInfo, _SeqLenInfo, moved

_Lengths = Sequence[int] | Tensor


class _Reach(NamedTuple):
    """The windows of `Scoring`."""

    left: int = -1
    right: int = -1
    aligns_ends: bool = True

    def shows(self, queries: int, keys: int, device: Device) -> Tensor:
        shift = keys - queries if self.aligns_ends else 0
        shown = torch.ones(queries, keys, dtype=torch.bool, device=device)
        if self.left >= 0:
            shown = shown.triu(shift - self.left)
        return shown.tril(shift + self.right) if self.right >= 0 else shown


_CAUSAL = _Reach(right=0, aligns_ends=False)
_CAUSAL_FROM_END = _Reach(right=0)


def _last_keys(window_size: int, causal: _Reach) -> _Reach:
    if window_size <= 0:
        raise ValueError(f"A window must hold at least one key, but its size is {window_size}.")
    return causal._replace(left=window_size - 1)


def _around(left: int, right: int) -> _Reach:
    if left < 0 or right < 0:
        raise ValueError(f"A window cannot reach {left} keys to the left and {right} to the right.")
    return _Reach(left, right)


class AttentionBias:
    """A subclass of your own needs `materialize`, whose result is then added to the scores."""

    def materialize(
        self, shape: Sequence[int], dtype: torch.dtype = torch.float32, device: Device = "cpu"
    ) -> Tensor:
        """0 or -inf, for scores of `shape`."""
        raise NotImplementedError(f"{type(self).__name__} must define `materialize`.")


class _Mask(AttentionBias):
    def __post_init__(self) -> None:
        self._reach()

    def _reach(self) -> _Reach:
        return _Reach()

    def _layout(self) -> Layout:
        return DENSE

    def _shows(self, queries: int, keys: int, device: Device) -> Tensor:
        return self._reach().shows(queries, keys, device)

    def materialize(
        self, shape: Sequence[int], dtype: torch.dtype = torch.float32, device: Device = "cpu"
    ) -> Tensor:
        shown = self._shows(shape[-2], shape[-1], device)
        hidden = torch.full(tuple(shape), -math.inf, dtype=dtype, device=device)
        return hidden.masked_fill_(shown, 0)

    def to(self, device: Device) -> Any:
        return moved(self, device) if dataclasses.is_dataclass(self) else self


class LowerTriangularMask(_Mask):
    """Causal, with the first query at the first key."""

    def __init__(self, device: Device = None) -> None:
        pass

    def _reach(self) -> _Reach:
        return _CAUSAL

    def add_bias(self, bias: Tensor) -> "LowerTriangularMaskWithTensorBias":
        return LowerTriangularMaskWithTensorBias(bias)


class LowerTriangularMaskWithTensorBias(LowerTriangularMask):
    def __init__(self, bias: Tensor) -> None:
        self._bias = bias

    def materialize(
        self, shape: Sequence[int], dtype: torch.dtype = torch.float32, device: Device = "cpu"
    ) -> Tensor:
        return super().materialize(shape, dtype, device) + self._bias

    def to(self, device: Device) -> Any:
        return type(self)(self._bias.to(device))


class LowerTriangularFromBottomRightMask(_Mask):
    """Causal, with the last query at the last key."""

    def _reach(self) -> _Reach:
        return _CAUSAL_FROM_END

    def make_local_attention(self, window_size: int) -> Any:
        return LowerTriangularFromBottomRightLocalAttentionMask(window_size)


@dataclass
class LowerTriangularFromBottomRightLocalAttentionMask(LowerTriangularFromBottomRightMask):
    _window_size: int

    def _reach(self) -> _Reach:
        return _last_keys(self._window_size, _CAUSAL_FROM_END)


@dataclass
class LocalAttentionFromBottomRightMask(_Mask):
    window_left: int
    window_right: int

    def _reach(self) -> _Reach:
        return _around(self.window_left, self.window_right)


@dataclass
class _Blocks(_Mask):
    """The batch has one row, in which the sequences are packed."""

    q_seqinfo: _SeqLenInfo
    k_seqinfo: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        queries, keys = (len(list(each.intervals())) for each in (self.q_seqinfo, self.k_seqinfo))
        if queries != keys:
            raise ValueError(f"A mask has {queries} sequences of queries, but {keys} of keys.")

    def _layout(self) -> Layout:
        lengths = self.k_seqinfo.seqlen if isinstance(self.k_seqinfo, _GappySeqInfo) else None
        return Layout(self.q_seqinfo.seqstart, None, self.k_seqinfo.seqstart, lengths)

    def _columns(self, sequence: int, start: int, end: int) -> Any:
        return slice(start, end)

    def _check_size(self, queries: int, keys: int) -> None:
        sizes = self.q_seqinfo.seqstart_py[-1], self.k_seqinfo.seqstart_py[-1]
        if sizes != (queries, keys):
            raise ValueError(
                f"The mask is for {sizes[0]} queries and {sizes[1]} keys, not {queries} and {keys}."
            )

    def _shows(self, queries: int, keys: int, device: Device) -> Tensor:
        self._check_size(queries, keys)
        shown = torch.zeros(queries, keys, dtype=torch.bool, device=device)
        blocks = zip(self.q_seqinfo.intervals(), self.k_seqinfo.intervals(), strict=True)
        for i, ((first, end), (low, high)) in enumerate(blocks):
            block = self._reach().shows(end - first, high - low, device)
            shown[first:end, self._columns(i, low, high)] = block
        return shown


@dataclass
class BlockDiagonalMask(_Blocks):
    _batch_sizes: Sequence[int] | None = None

    @classmethod
    def from_seqlens(
        cls, q_seqlen: _Lengths, kv_seqlen: _Lengths | None = None, *, device: Device = None
    ) -> Any:
        queries = _SeqLenInfo.from_seqlens(q_seqlen, device=device)
        if kv_seqlen is None or kv_seqlen is q_seqlen:
            return cls(queries, queries)
        return cls(queries, _SeqLenInfo.from_seqlens(kv_seqlen, device=device))

    @classmethod
    def from_tensor_list(cls, tensors: Sequence[Tensor]) -> tuple[Any, Tensor]:
        """Packs batches of [batch, tokens, ...] into one row. `split` undoes that."""
        mask = cls.from_seqlens(_lengths_in(tensors), device=tensors[0].device)
        mask._batch_sizes = [each.size(0) for each in tensors]
        return mask, _packed(tensors)

    @classmethod
    def from_tensor_lists_qkv(
        cls,
        tensors_q: Sequence[Tensor],
        tensors_k: Sequence[Tensor],
        tensors_v: Sequence[Tensor] | None = None,
    ) -> tuple[Any, Tensor, Tensor, Tensor | None]:
        lengths = _lengths_in(tensors_q), _lengths_in(tensors_k)
        mask = cls.from_seqlens(*lengths, device=tensors_q[0].device)
        mask._batch_sizes = [each.size(0) for each in tensors_q]
        values = None if tensors_v is None else _packed(tensors_v)
        return mask, _packed(tensors_q), _packed(tensors_k), values

    def split_queries(self, tensor: Tensor) -> list[Tensor]:
        return self.q_seqinfo.split(tensor, self._batch_sizes)

    def split_kv(self, tensor: Tensor) -> list[Tensor]:
        return self.k_seqinfo.split(tensor, self._batch_sizes)

    def split(self, tensor: Tensor) -> list[Tensor]:
        return self.split_queries(tensor)

    def _fields(self) -> tuple[_SeqLenInfo, _SeqLenInfo, Sequence[int] | None]:
        return self.q_seqinfo, self.k_seqinfo, self._batch_sizes

    def make_causal(self) -> Any:
        return BlockDiagonalCausalMask(*self._fields())

    def make_causal_from_bottomright(self) -> Any:
        return BlockDiagonalCausalFromBottomRightMask(*self._fields())

    def make_local_attention(self, window_size: int) -> Any:
        return BlockDiagonalCausalLocalAttentionMask(*self._fields(), window_size)

    def make_local_attention_from_bottomright(self, window_size: int) -> Any:
        return BlockDiagonalCausalLocalAttentionFromBottomRightMask(*self._fields(), window_size)


def _lengths_in(tensors: Sequence[Tensor]) -> list[int]:
    return [each.size(1) for each in tensors for _ in range(each.size(0))]


def _packed(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([each.flatten(0, 1) for each in tensors]).unsqueeze(0)


class BlockDiagonalCausalMask(BlockDiagonalMask):
    def _reach(self) -> _Reach:
        return _CAUSAL


class BlockDiagonalCausalFromBottomRightMask(BlockDiagonalMask):
    def _reach(self) -> _Reach:
        return _CAUSAL_FROM_END


@dataclass
class BlockDiagonalCausalLocalAttentionMask(BlockDiagonalCausalMask):
    _window_size: int = 0

    def _reach(self) -> _Reach:
        return _last_keys(self._window_size, _CAUSAL)


@dataclass
class BlockDiagonalCausalLocalAttentionFromBottomRightMask(BlockDiagonalCausalFromBottomRightMask):
    _window_size: int = 0

    def _reach(self) -> _Reach:
        return _last_keys(self._window_size, _CAUSAL_FROM_END)


def _padded(
    queries: _Lengths, padding: int, keys: _Lengths, device: Device = None
) -> tuple[_SeqLenInfo, _PaddedSeqLenInfo]:
    return (
        _SeqLenInfo.from_seqlens(queries, device=device),
        _PaddedSeqLenInfo.from_seqlens_padded(keys, padding, device=device),
    )


class BlockDiagonalPaddedKeysMask(_Blocks):
    """The keys are a cache, in which each sequence has `kv_padding` places."""

    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: _Lengths,
        kv_padding: int,
        kv_seqlen: _Lengths,
        causal_diagonal: Any = None,
        *,
        device: Device = None,
    ) -> Any:
        return cls(*_padded(q_seqlen, kv_padding, kv_seqlen, device))

    def make_paged(self, block_tables: Tensor, page_size: int, paged_type: Any) -> Any:
        padding, keys = block_tables.size(1) * page_size, self.k_seqinfo
        keys = keys.from_seqlens_padded(keys.seqlen_py, padding, device=keys.seqlen.device)
        keys.seqlen = self.k_seqinfo.seqlen
        return paged_type(self.q_seqinfo, keys, block_tables, page_size)

    def make_local_attention(self, window_left: int, window_right: int) -> Any:
        return BlockDiagonalLocalAttentionPaddedKeysMask(
            self.q_seqinfo, self.k_seqinfo, window_left, window_right
        )


@dataclass
class BlockDiagonalCausalWithOffsetPaddedKeysMask(BlockDiagonalPaddedKeysMask):
    causal_diagonal: Any = None

    def _reach(self) -> _Reach:
        return _CAUSAL_FROM_END


@dataclass
class BlockDiagonalLocalAttentionPaddedKeysMask(BlockDiagonalPaddedKeysMask):
    window_left: int
    window_right: int

    def _reach(self) -> _Reach:
        return _around(self.window_left, self.window_right)

    @classmethod
    def from_seqlens_local(
        cls,
        q_seqlen: _Lengths,
        kv_padding: int,
        kv_seqlen: _Lengths,
        window_left: int,
        window_right: int,
    ) -> Any:
        return cls(*_padded(q_seqlen, kv_padding, kv_seqlen), window_left, window_right)


@dataclass
class BlockDiagonalCausalLocalAttentionPaddedKeysMask(BlockDiagonalPaddedKeysMask):
    _window_size: int

    def _reach(self) -> _Reach:
        return _last_keys(self._window_size, _CAUSAL_FROM_END)

    @classmethod
    def from_seqlens_local(
        cls, q_seqlen: _Lengths, kv_padding: int, kv_seqlen: _Lengths, window_size: int
    ) -> Any:
        return cls(*_padded(q_seqlen, kv_padding, kv_seqlen), window_size)


class BlockDiagonalGappyKeysMask(_Blocks):
    """Each sequence's keys may start anywhere."""

    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: _Lengths,
        kv_seqstarts: Sequence[int],
        kv_seqlen: Sequence[int],
        *,
        device: Device = None,
    ) -> Any:
        keys = _GappySeqInfo.from_seqlens_gappy(kv_seqstarts, kv_seqlen, False, device=device)
        return cls(_SeqLenInfo.from_seqlens(q_seqlen, device=device), keys)


class BlockDiagonalCausalWithOffsetGappyKeysMask(BlockDiagonalGappyKeysMask):
    def _reach(self) -> _Reach:
        return _CAUSAL_FROM_END


@dataclass
class PagedBlockDiagonalPaddedKeysMask(_Blocks):
    """The row of keys is made of pages, which `block_tables` lists for each sequence."""

    block_tables: Tensor
    page_size: int

    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: _Lengths,
        kv_seqlen: _Lengths,
        block_tables: Tensor,
        page_size: int,
        *,
        device: Device = None,
    ) -> Any:
        padding = block_tables.size(1) * page_size
        return cls(*_padded(q_seqlen, padding, kv_seqlen, device), block_tables, page_size)

    def _layout(self) -> Layout:
        return super()._layout()._replace(key_bounds=None, block_table=self.block_tables)

    def _columns(self, sequence: int, start: int, end: int) -> Any:
        places = torch.arange(end - start, device="cpu")
        pages = self.block_tables[sequence].cpu()[places // self.page_size]
        return pages * self.page_size + places % self.page_size

    def _check_size(self, queries: int, keys: int) -> None:
        if queries != self.q_seqinfo.seqstart_py[-1] or keys % self.page_size != 0:
            raise ValueError(
                f"The mask is for {self.q_seqinfo.seqstart_py[-1]} queries and for pages of "
                f"{self.page_size} keys, not for {queries} queries and {keys} keys."
            )


class PagedBlockDiagonalCausalWithOffsetPaddedKeysMask(PagedBlockDiagonalPaddedKeysMask):
    def _reach(self) -> _Reach:
        return _CAUSAL_FROM_END


VARLEN_BIASES = (
    BlockDiagonalMask,
    BlockDiagonalGappyKeysMask,
    BlockDiagonalPaddedKeysMask,
    PagedBlockDiagonalPaddedKeysMask,
)
