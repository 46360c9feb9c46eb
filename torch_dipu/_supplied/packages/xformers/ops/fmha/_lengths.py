"""How the masks divide a dimension into sequences. Programs reach these as `q_seqinfo` and its kin.

Attention reads the tensors, so a graph follows changes to them. The lists serve `split`.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

_Movable = TypeVar("_Movable")
Device = torch.device | str | None


def moved(holder: _Movable, device: Device) -> _Movable:
    """A copy of a dataclass, with all of its tensors on `device`."""
    values = {each.name: getattr(holder, each.name) for each in dataclasses.fields(holder)}  # type: ignore[arg-type]
    changes = {name: value.to(device) for name, value in values.items() if hasattr(value, "to")}
    return dataclasses.replace(holder, **changes)  # type: ignore[type-var]


def _integers(values: Sequence[int], device: Device) -> Tensor:
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    return torch.tensor(values, dtype=torch.int32, device=device)


def _listed(lengths: Sequence[int] | Tensor, most: int | None = None) -> list[int]:
    listed = lengths.tolist() if isinstance(lengths, Tensor) else list(lengths)
    if not listed or min(listed) < 0 or (most is not None and max(listed) > most):
        limit = "" if most is None else f" and at most the padding, {most}"
        raise ValueError(f"A mask needs lengths, each of which is at least 0{limit}: got {listed}.")
    return listed


@dataclass
class _SeqLenInfo:
    """Sequences that follow each other."""

    seqstart: Tensor
    max_seqlen: int
    min_seqlen: int
    seqstart_py: list[int]

    def to(self, device: Device) -> Any:
        return moved(self, device)

    def intervals(self) -> Iterator[tuple[int, int]]:
        return itertools.pairwise(self.seqstart_py)

    @classmethod
    def from_seqlens(cls, seqlens: Sequence[int] | Tensor, *, device: Device = None) -> Any:
        lengths = _listed(seqlens)
        starts = [0]
        for length in lengths:
            starts.append(starts[-1] + length)
        return _SeqLenInfo(_integers(starts, device), max(lengths), min(lengths), starts)

    def from_seqlens_inplace(self, seqlens: Sequence[int]) -> None:
        new = self.from_seqlens(seqlens, device="cpu")
        self._take(new, "seqstart")

    def _take(self, new: "_SeqLenInfo", tensor: str) -> None:
        if len(new.seqstart_py) != len(self.seqstart_py):
            raise ValueError(f"The mask must keep its {len(self.seqstart_py) - 1} sequences.")
        getattr(self, tensor).copy_(getattr(new, tensor))
        vars(self).update({k: v for k, v in vars(new).items() if not isinstance(v, Tensor)})

    def split(self, x: Tensor, batch_sizes: Sequence[int] | None = None) -> list[Tensor]:
        """Each part is a batch of so many neighbours, which must be of one length."""
        if x.dim() < 2 or x.shape[:2] != (1, self.seqstart_py[-1]):
            raise ValueError(f"Expected [1, {self.seqstart_py[-1]}, ...], not {list(x.shape)}.")
        counts = batch_sizes or [1] * (len(self.seqstart_py) - 1)
        sizes, first = [], 0
        for count in counts:
            sizes.append(self.seqstart_py[first + count] - self.seqstart_py[first])
            first += count
        return [
            part.reshape(count, size // count, *x.shape[2:])
            for part, count, size in zip(x.split(sizes, 1), counts, sizes, strict=True)
        ]


@dataclass
class _GappySeqInfo(_SeqLenInfo):
    """Sequences that each have a start and a length."""

    seqlen: Tensor
    seqlen_py: list[int]

    def intervals(self) -> Iterator[tuple[int, int]]:
        pairs = zip(self.seqstart_py, self.seqlen_py, strict=False)
        return ((start, start + length) for start, length in pairs)

    @classmethod
    def from_seqlens_gappy(
        cls, seqstarts: Sequence[int], seqlens: Sequence[int], paged: bool, *, device: Device
    ) -> Any:
        """Unless it is `paged`, the starts end with the size of the dimension."""
        starts, lengths = _listed(seqstarts), _listed(seqlens)
        if len(starts) != len(lengths) + (not paged):
            raise ValueError(
                f"{len(lengths)} sequences need {len(lengths) + (not paged)} starts, but got "
                f"{len(starts)}."
            )
        extremes = max(lengths), min(lengths)
        return cls(
            _integers(starts, device), *extremes, starts, _integers(lengths, device), lengths
        )


@dataclass
class _PaddedSeqLenInfo(_GappySeqInfo):
    """Sequences that each have `padding` places."""

    padding: int

    @classmethod
    def from_seqlens_padded(
        cls, seqlens: Sequence[int] | Tensor, padding: int, *, device: Device = None
    ) -> Any:
        lengths = _listed(seqlens, padding)
        starts = [place * padding for place in range(len(lengths) + 1)]
        tensors = _integers(starts, device), _integers(lengths, device)
        return cls(tensors[0], max(lengths), min(lengths), starts, tensors[1], lengths, padding)

    def from_seqlens_padded_inplace(self, seqlens: Sequence[int]) -> None:
        self._take(self.from_seqlens_padded(seqlens, self.padding, device="cpu"), "seqlen")
