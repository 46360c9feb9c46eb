"""The fused LSTM and GRU cells.

Their workspaces are those of dipu/backend/adapters/recurrent.cpp, so that a recipe's forward may
meet the fallback's backward.
"""

import torch
from torch import Tensor

from torch_dipu._compose.book import require
from torch_dipu._compose.recipes.self_checked import self_checked

aten = torch.ops.aten


def _biased(gates: Tensor, bias: Tensor | None, state: Tensor, count: int) -> Tensor:
    require(state.dim() == 2 and gates.shape == (state.shape[0], count * state.shape[1]))
    require(bias is None or bias.shape == gates.shape[1:])
    return gates if bias is None else gates + bias


@self_checked(aten._thnn_fused_lstm_cell)
def _lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None,
    hidden_bias: Tensor | None,
) -> tuple[Tensor, ...]:
    sums = _biased(from_input, input_bias, cell, 4) + _biased(from_hidden, hidden_bias, cell, 4)
    workspace = sums.sigmoid()
    admit, keep, candidate, emit = workspace.tensor_split(4, 1)
    torch.tanh(sums.tensor_split(4, 1)[2], out=candidate)
    next_cell = (keep * cell).add_(admit * candidate)
    return next_cell.tanh().mul_(emit), next_cell, workspace


@self_checked(aten._thnn_fused_lstm_cell_backward_impl)
def _lstm_cell_backward(
    to_hidden: Tensor | None,
    to_next_cell: Tensor | None,
    cell: Tensor,
    next_cell: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> tuple[Tensor | None, ...]:
    if to_hidden is None and to_next_cell is None:
        return None, None, None
    to_hidden = torch.zeros_like(cell) if to_hidden is None else to_hidden
    admit, keep, candidate, emit = workspace.tensor_split(4, 1)
    squashed = next_cell.tanh()
    total = aten.tanh_backward(to_hidden * emit, squashed)
    total = total if to_next_cell is None else total.add_(to_next_cell)
    to_gates = workspace.new_empty(workspace.shape)
    parts = to_gates.tensor_split(4, 1)
    factors = (total, candidate), (total, cell), (total, admit), (to_hidden, squashed)
    for part, (gradient, partner) in zip(parts, factors, strict=True):
        torch.mul(gradient, partner, out=part)
    to_sums = aten.sigmoid_backward(to_gates, workspace)
    to_sums.tensor_split(4, 1)[2].copy_(aten.tanh_backward(parts[2], candidate))
    return to_sums, total * keep, to_sums.sum(0) if has_bias else None


@self_checked(aten._thnn_fused_gru_cell)
def _gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None,
    hidden_bias: Tensor | None,
) -> tuple[Tensor, ...]:
    from_input = _biased(from_input, input_bias, hidden, 3)
    from_hidden = _biased(from_hidden, hidden_bias, hidden, 3)
    two = 2 * hidden.shape[1]
    gates = (from_input[:, :two] + from_hidden[:, :two]).sigmoid()
    reset, update = gates.tensor_split(2, 1)
    candidate = (reset * from_hidden[:, two:]).add_(from_input[:, two:]).tanh()
    workspace = torch.cat([gates, candidate, hidden, from_hidden[:, two:]], 1)
    return (hidden - candidate).mul_(update).add_(candidate), workspace


@self_checked(aten._thnn_fused_gru_cell_backward)
def _gru_cell_backward(
    gradient: Tensor, workspace: Tensor, has_bias: bool
) -> tuple[Tensor | None, ...]:
    reset, update, candidate, hidden, from_hidden = workspace.tensor_split(5, 1)
    to_hidden = gradient * update
    to_candidate = aten.tanh_backward(gradient - to_hidden, candidate)
    to_gates = aten.sigmoid_backward(
        torch.cat([to_candidate * from_hidden, (hidden - candidate).mul_(gradient)], 1),
        workspace[:, : 2 * hidden.shape[1]],
    )
    to_sums = [torch.cat([to_gates, last], 1) for last in (to_candidate, to_candidate * reset)]
    return *to_sums, to_hidden, *(each.sum(0) if has_bias else None for each in to_sums)
