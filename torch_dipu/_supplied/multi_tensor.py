"""The arithmetic behind apex's optimizers, on PyTorch's ops for lists."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

Lists = Sequence[Sequence[Tensor]]

# Bounds the float32 copies and the temporaries that are alive at once.
_BATCH_ELEMENTS = 1 << 24
# So many steps that no bias is left to correct.
_ENDLESS_STEPS = 1e9


def batches(lists: Lists, access: str) -> Iterator[list[list[Tensor]]]:
    """The lists, some rows at a time, as tensors of one wide dtype and of the same strides.

    `access` has "r" for each list that is only read, and "w" for each that is written. Where a
    written tensor had to be copied, the copy goes back after the loop's body.
    """
    if len(lists) != len(access) or len({len(each) for each in lists}) != 1:
        raise RuntimeError(
            f"Expected {len(access)} lists of tensors of one length, but got lengths "
            f"{[len(each) for each in lists]}."
        )
    for rows in _in_runs(list(zip(*lists, strict=True))):
        working = [_working_row(row) for row in rows]
        yield [list(column) for column in zip(*working, strict=True)]
        for row, copies in zip(rows, working, strict=True):
            for original, copy, use in zip(row, copies, access, strict=True):
                if use == "w" and copy is not original:
                    original.copy_(copy)


def _kind(row: Sequence[Tensor]) -> tuple[torch.device, torch.dtype]:
    return row[0].device, torch.float64 if row[-1].dtype == torch.float64 else torch.float32


def _in_runs(rows: Sequence[Sequence[Tensor]]) -> Iterator[Sequence[Sequence[Tensor]]]:
    for row in rows:
        if not all(each.is_floating_point() and each.numel() == row[0].numel() for each in row):
            found = ", ".join(f"{each.dtype} {list(each.shape)}" for each in row)
            raise RuntimeError(f"Expected floating tensors of one size, but got {found}.")
    start = elements = 0
    for place, row in enumerate(rows):
        elements += row[0].numel()
        if place > start and (elements > _BATCH_ELEMENTS or _kind(row) != _kind(rows[start])):
            yield rows[start:place]
            start, elements = place, row[0].numel()
    if rows:
        yield rows[start:]


def _working_row(row: Sequence[Tensor]) -> list[Tensor]:
    dtype, model = _kind(row)[1], row[-1]
    if not (model.is_contiguous() or model.is_contiguous(memory_format=torch.channels_last)):
        model = model.new_empty(model.shape)
    return [
        each
        if (each.dtype, each.shape, each.stride()) == (dtype, model.shape, model.stride())
        else torch.empty_like(model, dtype=dtype).copy_(each.reshape(model.shape))
        for each in row
    ]


def norms(tensors: Sequence[Tensor], order: float = 2) -> Tensor:
    """Each tensor's norm, in float32."""
    found = (torch._foreach_norm(wide, order) for (wide,) in batches([tensors], "r"))
    return torch.cat([torch.stack(each).float().to(tensors[0].device) for each in found])


def _number(value: float | Tensor, beside: Tensor) -> Tensor:
    if isinstance(value, Tensor):
        return value.reshape(()).to(beside.device, torch.float32)
    return beside.new_full((), value, dtype=torch.float32)


@torch.no_grad()
def adam(
    lists: Lists,
    lr: float | Tensor,
    betas: tuple[float, float],
    eps: float,
    step: int | Tensor | None,
    is_decoupled: bool,
    weight_decay: float,
    scale: Tensor | None = None,
    skips: Tensor | None = None,
) -> None:
    """The lists are gradients, parameters, both moments, and perhaps the parameters in float32.

    With no `step`, the moments' bias stays. `scale` divides the gradients, in place.
    """
    has_masters = len(lists) == 5
    updated = [lists[0], lists[4], *lists[2:4]] if has_masters else lists
    update: Any = torch._fused_adamw_ if is_decoupled else torch._fused_adam_
    for grads, params, means, squares in batches(updated, "rwww" if scale is None else "wwww"):
        first = params[0]
        steps = [_number(_ENDLESS_STEPS if step is None else step, first)] * len(params)
        update(
            *(params, grads, means, squares, [], steps),
            lr=_number(lr, first) if isinstance(lr, Tensor) else lr,
            beta1=betas[0],
            beta2=betas[1],
            weight_decay=weight_decay,
            eps=eps,
            amsgrad=False,
            maximize=False,
            grad_scale=None if scale is None else _number(scale, first),
            found_inf=None if skips is None else _number(skips, first),
        )
    if has_masters and lists[1]:
        torch._foreach_copy_(list(lists[1]), list(lists[4]))


@torch.no_grad()
def sgd(
    lists: Lists,
    weight_decay: float,
    decays_after_momentum: bool,
    is_first_step: bool,
    scale: float,
    skips: Tensor | None,
    settings: dict[str, Any],
) -> None:
    """The lists are gradients, parameters and momenta. `settings` go to PyTorch's fused SGD."""
    for grads, params, momenta in batches(lists, "rww"):
        is_skipped = None if skips is None else _number(skips != 0, params[0])
        if weight_decay and decays_after_momentum:
            lost = settings["lr"] * weight_decay * (1 if is_skipped is None else 1 - is_skipped)
            torch._foreach_mul_(params, 1 - lost)
        torch._fused_sgd_(
            params,
            grads if scale == 1 else torch._foreach_mul(grads, scale),
            momenta if settings["momentum"] else [],
            weight_decay=0 if decays_after_momentum else weight_decay,
            maximize=False,
            is_first_step=is_first_step,
            found_inf=is_skipped,
            **settings,
        )
