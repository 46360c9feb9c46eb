"""The connectionist temporal classification loss, by Graves's forward and backward recursions.

A target's *states* are its labels with a blank before, between and after them. Tensors over them
have the sizes (time, batch, states), and hold logarithms.
"""

import math
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from torch_dipu._compose.book import require
from torch_dipu._compose.recipes.self_checked import self_checked

aten = torch.ops.aten
_Lengths = list[int] | Tensor


def _as_list(lengths: _Lengths) -> list[int]:
    if isinstance(lengths, Tensor):
        require(not lengths.is_floating_point())
        return [int(each) for each in lengths.reshape(-1)]
    return lengths


def _as_column(lengths: list[int], device: torch.device) -> Tensor:
    column = torch.empty(len(lengths), 1, dtype=torch.int64, device=device)
    start = 0
    for length, run in groupby(lengths):
        end = start + len(list(run))
        column[start:end].fill_(length)
        start = end
    return column


def _keep_no_plan() -> None:
    """Each batch has other lengths, and its plan would be long and never used again. A recipe that
    reads a value gets none, and reading the CPU's waits for nothing."""
    torch.zeros((), device="cpu").item()


class _Lattice:
    def __init__(
        self, scores: Tensor, targets: Tensor, times: _Lengths, lengths: _Lengths, blank: int
    ) -> None:
        times, lengths = _as_list(times), _as_list(lengths)
        require(scores.dim() == 3 and scores.numel() > 0 and 0 <= blank < scores.shape[2])
        require(len(times) == len(lengths) == scores.shape[1] and min(*times, *lengths) >= 0)
        require(max(times) <= scores.shape[0] and targets.dtype in (torch.int32, torch.int64))
        batch, longest, device = len(lengths), max(lengths), scores.device
        if targets.dim() == 1:
            require(len(targets) == sum(lengths))
        else:
            require(targets.dim() == 2 and len(targets) == batch and targets.shape[1] >= longest)
        if len({*times}) > 1 or len({*lengths}) > 1:
            _keep_no_plan()
        self.times, self.steps = _as_column(times, device), max(times)
        ends = _as_column(lengths, device)
        self.states = torch.arange(2 * longest + 1, device=device)
        self.last_states = 2 * ends
        self.labels = self.states.new_full((batch, 2 * longest + 1), blank)
        if longest > 0:
            line = self.states[:longest]
            if targets.dim() == 1:
                places = (ends.cumsum(0) - ends + line).clamp_max(len(targets) - 1)
                targets = targets.index_select(0, places.view(-1)).view(batch, longest)
            self.labels[:, 1::2].copy_(targets[:, :longest]).masked_fill_(line >= ends, blank)
        self.emissions = scores.gather(2, self.labels.expand(len(scores), -1, -1))
        self.emissions.masked_fill_(self.states > self.last_states, -math.inf)

    def walk(self, emissions: Tensor, is_forward: bool) -> Tensor:
        """Sums over all paths. An added step, before the first or after the last, starts them."""
        count, batch, states = emissions.shape
        sums = emissions.new_full((count + 1, batch, states + 4), -math.inf)
        own = sums[..., 2:-2]
        # A path stays, moves on by one state, or skips a blank between two different labels.
        barriers = emissions.new_zeros(batch, states, 3)
        skips = barriers[:, 2:, 0] if is_forward else barriers[:, :-2, 2]
        skips.masked_fill_(self.labels[:, 2:] == self.labels[:, :-2], -math.inf)
        sources = (sums[..., :-2] if is_forward else sums[..., 2:]).unfold(2, 3, 1)
        if is_forward:
            own[0, :, 0].fill_(0)
            order = [(time, time, time + 1) for time in range(self.steps)]
        else:
            own[self.steps].masked_fill_(self.states == self.last_states, 0)
            order = [(time, time + 1, time) for time in reversed(range(self.steps))]
        for time, source, to in order:
            torch.add((sources[source] + barriers).logsumexp(2), emissions[time], out=own[to])
        return own


@self_checked(aten._ctc_loss, aten._ctc_loss.Tensor)
def _ctc_loss(scores: Tensor, targets: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
    lattice = _Lattice(scores, targets, *settings[:3])
    sums = lattice.walk(lattice.emissions, is_forward=True)
    at_end = sums.gather(0, lattice.times.expand(1, *sums.shape[1:]))[0]
    at_end.masked_fill_(lattice.states < lattice.last_states - 1, -math.inf)
    return -at_end.logsumexp(1), sums[1:].transpose(0, 1)


@self_checked(aten._ctc_loss_backward, aten._ctc_loss_backward.Tensor)
def _ctc_loss_backward(
    gradient: Tensor,
    scores: Tensor,
    targets: Tensor,
    times: _Lengths,
    lengths: _Lengths,
    losses: Tensor,
    forward_sums: Tensor,
    blank: int,
    zeroes_infinity: bool,
) -> Tensor:
    lattice = _Lattice(scores, targets, times, lengths, blank)
    emissions, losses = lattice.emissions, losses[:, None]
    is_over = torch.arange(len(scores), device=scores.device)[:, None, None] >= lattice.times
    # Once its input is over, a path waits in its last state.
    waiting = emissions.masked_fill(is_over, -math.inf)
    waiting.masked_fill_(is_over & (lattice.states == lattice.last_states), 0)
    through = lattice.walk(waiting, is_forward=False)[:-1] + forward_sums.transpose(0, 1)
    shares = (through + losses - emissions).exp()
    shares.masked_fill_(lattice.states > lattice.last_states, 0)
    total = scores.exp().scatter_add_(2, lattice.labels.expand(shares.shape), -shares)
    # An impossible target has NaN for every class.
    total.mul_(gradient[:, None] + (losses - losses))
    return total.masked_fill_(is_over | (losses == math.inf) if zeroes_infinity else is_over, 0)
