"""apex's functions over lists of tensors. `multi_tensor_applier` supplies the first argument.

`noop_flag` is one int32 on the device. A check sets it to 1, and never clears it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_dipu._supplied import multi_tensor
from torch_dipu._supplied.multi_tensor import Lists

_Norms = tuple[Tensor, Tensor]


def _flag_if_not_finite(noop_flag: Tensor, tensors: Sequence[Tensor]) -> None:
    if filled := [each for each in tensors if each.numel() > 0]:
        largest = torch.stack(torch._foreach_norm(filled, torch.inf))
        noop_flag.masked_fill_(~largest.isfinite().all(), 1)


@torch.no_grad()
def multi_tensor_scale(
    chunk_size: int, noop_flag: Tensor, tensor_lists: Lists, scale: float
) -> None:
    """The lists are the inputs and the outputs."""
    for inputs, outputs in multi_tensor.batches(tensor_lists, "rw"):
        _flag_if_not_finite(noop_flag, inputs)
        if any(x is not y for x, y in zip(inputs, outputs, strict=True)):
            torch._foreach_copy_(outputs, inputs)
        torch._foreach_mul_(outputs, float(scale))


@torch.no_grad()
def multi_tensor_axpby(
    chunk_size: int, noop_flag: Tensor, tensor_lists: Lists, a: float, b: float, arg_to_check: int
) -> None:
    """The lists are x, y and `a * x + b * y`. It checks x for 0, y for 1, and both for -1."""
    for xs, ys, outputs in multi_tensor.batches(tensor_lists, "rrw"):
        _flag_if_not_finite(noop_flag, {-1: xs + ys, 0: xs, 1: ys}.get(arg_to_check, []))
        sums = torch._foreach_mul(xs, a)
        torch._foreach_add_(sums, ys, alpha=b)
        torch._foreach_copy_(outputs, sums)


@torch.no_grad()
def multi_tensor_l2norm(
    chunk_size: int, noop_flag: Tensor, tensor_lists: Lists, per_tensor: bool | None = False
) -> _Norms:
    """The norm of all of the one list, and that of each tensor or else an empty tensor."""
    each = multi_tensor.norms(tensor_lists[0])
    total = torch.linalg.vector_norm(each).reshape(1)
    noop_flag.masked_fill_(~total.isfinite().all(), 1)
    return total, each if per_tensor else each[:0]


def multi_tensor_unscale_l2norm(
    chunk_size: int,
    noop_flag: Tensor,
    tensor_lists: Lists,
    inv_scale: Tensor,
    per_tensor: bool | None = False,
) -> _Norms:
    """The norms that the tensors would have if they were multiplied by `inv_scale`."""
    total, each = multi_tensor_l2norm(chunk_size, noop_flag, tensor_lists, per_tensor)
    return total * inv_scale.abs(), each * inv_scale.abs()


def multi_tensor_l2norm_scale(
    chunk_size: int,
    noop_flag: Tensor,
    tensor_lists: Lists,
    scale: float,
    per_tensor: bool | None = False,
) -> _Norms:
    """The norms of the first list, which is then scaled into the second."""
    norms = multi_tensor_l2norm(chunk_size, noop_flag, tensor_lists, per_tensor)
    multi_tensor_scale(chunk_size, noop_flag, tensor_lists, scale)
    return norms


def multi_tensor_adam(
    chunk_size: int,
    noop_flag: Tensor,
    tensor_lists: Lists,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    step: int,
    mode: int,
    bias_correction: int,
    weight_decay: float,
) -> None:
    """The lists are gradients, parameters and the two moments. `mode` is 1 for AdamW."""
    counted = step if bias_correction else None
    multi_tensor.adam(tensor_lists, lr, (beta1, beta2), epsilon, counted, bool(mode), weight_decay)


def multi_tensor_adam_capturable(
    chunk_size: int,
    noop_flag: Tensor,
    tensor_lists: Lists,
    lr: Tensor,
    beta1: float,
    beta2: float,
    epsilon: float,
    step: Tensor,
    mode: int,
    bias_correction: int,
    weight_decay: float,
    inv_scale: Tensor,
) -> None:
    """Unscales the gradients first, and does nothing if the flag is set."""
    multi_tensor.adam(
        tensor_lists,
        lr,
        (beta1, beta2),
        epsilon,
        step if bias_correction else None,
        bool(mode),
        weight_decay,
        scale=inv_scale.reciprocal(),
        skips=noop_flag,
    )


# A fifth list holds the parameters in float32.
multi_tensor_adam_capturable_master = multi_tensor_adam_capturable


def multi_tensor_sgd(
    chunk_size: int,
    noop_flag: Tensor,
    tensor_lists: Lists,
    wd: float,
    momentum: float,
    dampening: float,
    lr: float,
    nesterov: bool,
    first_run: bool,
    wd_after_momentum: bool,
    scale: float,
) -> None:
    """The lists are gradients, parameters, momenta and perhaps 16-bit copies of the parameters."""
    settings = {"lr": lr, "momentum": momentum, "dampening": dampening, "nesterov": nesterov}
    multi_tensor.sgd(tensor_lists[:3], wd, wd_after_momentum, first_run, scale, noop_flag, settings)
    if len(tensor_lists) == 4:
        with torch.no_grad():
            torch._foreach_copy_(list(tensor_lists[3]), list(tensor_lists[1]))


@torch.no_grad()
def multi_tensor_adagrad(
    chunk_size: int,
    noop_flag: Tensor | None,
    tensor_lists: Lists,
    lr: float,
    epsilon: float,
    mode: int,
    weight_decay: float,
) -> None:
    """The lists are gradients, parameters and sums of squares. `mode` 1 decouples the decay."""
    for grads, params, sums in multi_tensor.batches(tensor_lists, "rww"):
        if weight_decay and mode:
            torch._foreach_mul_(params, 1 - lr * weight_decay)
        elif weight_decay:
            grads = list(torch._foreach_add(grads, params, alpha=weight_decay))
        torch._foreach_addcmul_(sums, grads, grads)
        roots = torch._foreach_sqrt(sums)
        torch._foreach_add_(roots, epsilon)
        torch._foreach_addcdiv_(params, grads, roots, value=-lr)


@torch.no_grad()
def multi_tensor_lamb(
    chunk_size: int,
    noop_flag: Tensor | None,
    tensor_lists: Lists,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    step: int,
    bias_correction: int,
    weight_decay: float,
    grad_averaging: int,
    mode: int,
    global_grad_norm: Tensor,
    max_grad_norm: float,
    use_nvlamb: bool | None = False,
) -> None:
    """The lists are as for Adam. Gradients count as if clipped to `max_grad_norm`."""
    norm = global_grad_norm.reshape(())
    excess = torch.where(norm > max_grad_norm, norm / max_grad_norm, 1.0)
    bias1, bias2 = (1 - beta**step if bias_correction else 1.0 for beta in (beta1, beta2))
    for grads, params, means, squares in multi_tensor.batches(tensor_lists, "rwww"):
        clipped = torch._foreach_div(grads, excess.to(grads[0]))
        if weight_decay and not mode:
            torch._foreach_add_(clipped, params, alpha=weight_decay)
        torch._foreach_mul_(means, beta1)
        torch._foreach_add_(means, clipped, alpha=1 - beta1 if grad_averaging else 1)
        torch._foreach_mul_(squares, beta2)
        torch._foreach_addcmul_(squares, clipped, clipped, value=1 - beta2)
        roots = torch._foreach_sqrt(squares)
        torch._foreach_mul_(roots, bias1 / bias2**0.5)
        torch._foreach_add_(roots, epsilon * bias1)
        updates = torch._foreach_div(means, roots)
        if weight_decay and mode:
            torch._foreach_add_(updates, params, alpha=weight_decay)
        if weight_decay or use_nvlamb:
            sizes, moves = (torch.stack(torch._foreach_norm(each)) for each in (params, updates))
            trust = torch.where((sizes != 0) & (moves != 0), sizes / moves, 1.0)
            torch._foreach_mul_(updates, trust.unbind())
        torch._foreach_add_(params, updates, alpha=-lr)


@torch.no_grad()
def multi_tensor_novograd(
    chunk_size: int,
    noop_flag: Tensor | None,
    tensor_lists: Lists,
    grad_norms: Tensor,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    step: int,
    bias_correction: int,
    weight_decay: float,
    grad_averaging: int,
    mode: int,
    norm_type: int,
) -> None:
    """The lists are gradients, parameters and means. `grad_norms` has each one's running norm.

    `norm_type` is 2, or 0 for the largest magnitude. `mode` 0 normalizes before averaging.
    """
    now = multi_tensor.norms(tensor_lists[0], norm_type or torch.inf)
    if norm_type:
        grad_norms.square_().lerp_(now.square(), 1 - beta2).sqrt_()
    else:
        grad_norms.lerp_(now, 1 - beta2)
    bias1, bias2 = (1 - beta**step if bias_correction else 1.0 for beta in (beta1, beta2))
    divisors = iter((grad_norms / bias2**0.5 + epsilon).unbind())
    weight = 1 - beta1 if grad_averaging else 1
    for batch in multi_tensor.batches(tensor_lists, "rww"):
        for grad, param, mean, divisor in zip(*batch, divisors, strict=False):
            if mode:
                mean.mul_(beta1).add_(grad, alpha=weight)
                param.mul_(1 - lr * weight_decay).addcdiv_(mean, divisor, value=-lr / bias1)
            else:
                mean.mul_(beta1).add_(grad / divisor + weight_decay * param, alpha=weight)
                param.add_(mean, alpha=-lr / bias1)


@torch.no_grad()
def update_scale_hysteresis(
    current_scale: Tensor,
    growth_tracker: Tensor,
    hysteresis_tracker: Tensor,
    found_inf: Tensor,
    growth_factor: float,
    backoff_factor: float,
    growth_interval: int,
    hysteresis: int,
) -> Tensor:
    """GradScaler's update, but the scale backs off only after `hysteresis` overflows in a row."""
    hysteresis_tracker.copy_(torch.where(found_inf > 0, hysteresis_tracker - 1, hysteresis))
    is_spared = (found_inf > 0) & (hysteresis_tracker > 0)
    before = current_scale.clone()
    torch._amp_update_scale_(
        current_scale, growth_tracker, found_inf, growth_factor, backoff_factor, growth_interval
    )
    return current_scale.copy_(torch.where(is_spared, before, current_scale))
