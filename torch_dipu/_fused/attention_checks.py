"""The checks of attention's arguments that need no tensor's values."""

import torch
from torch import Tensor

from torch_dipu._fused.definition import described


def check_inputs(query: Tensor, key: Tensor, value: Tensor, dimensions: int) -> None:
    """The last two dimensions are heads and width."""
    problem = None
    if not query.dim() == key.dim() == value.dim() == dimensions:
        problem = f"{dimensions} dimensions each"
    elif not (query.is_floating_point() and query.dtype == key.dtype == value.dtype):
        problem = "one floating dtype"
    elif not query.device == key.device == value.device:
        problem = f"one device, not {query.device}, {key.device} and {value.device}"
    elif key.shape[:-1] != value.shape[:-1]:
        problem = "a value for each key"
    elif query.size(-1) != key.size(-1):
        problem = "one width in the query and the key"
    elif key.size(-2) == 0 or query.size(-2) % key.size(-2) != 0:
        problem = "a number of key heads that divides that of the query heads"
    if problem is not None:
        raise RuntimeError(
            f"Attention's query, key and value must have {problem}, but they are "
            f"{described(query)}, {described(key)} and {described(value)}."
        )


def check_slopes(slopes: Tensor | None, sequences: int, heads: int) -> None:
    if slopes is not None and slopes.shape != (heads,) and slopes.shape != (sequences, heads):
        raise RuntimeError(
            f"alibi_slopes must have the shape [{heads}] or [{sequences}, {heads}], for sequences "
            f"and heads, but is {described(slopes)}."
        )


def check_table(table: Tensor, sequences: int) -> None:
    is_integral = table.dtype in (torch.int32, torch.int64)
    if not is_integral or table.dim() != 2 or table.size(0) != sequences:
        raise RuntimeError(
            f"The block table must be int32, with a row for each of the {sequences} sequences, but "
            f"is {described(table)}."
        )


def check_results(
    query: Tensor, value: Tensor, gradient: Tensor, output: Tensor, logsumexp: Tensor
) -> None:
    rows, places, heads, _ = query.shape
    if not (
        gradient.shape == output.shape == (rows, places, heads, value.size(3))
        and gradient.dtype == output.dtype == query.dtype
        and logsumexp.shape == (rows, heads, places)
    ):
        raise RuntimeError(
            f"The gradient {described(gradient)}, output {described(output)} and logsumexp "
            f"{described(logsumexp)} are not those of attention with the query {described(query)}."
        )
