"""Cross-entropy in float32, with a z-loss, and with the vocabulary split over processes."""

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional as F

from torch_dipu._fused.definition import described, widened


def _over_processes(
    logits: Tensor, labels: Tensor, smoothing: float, group: dist.ProcessGroup
) -> tuple[Tensor, Tensor]:
    """The losses and the logsumexp. Gradients reach only this process's logits."""
    rank, size, count = group.rank(), group.size(), logits.size(1)
    labels = labels - rank * count
    picked = logits.gather(1, labels.clamp(0, count - 1)[:, None]).squeeze(1)
    reward = torch.where((labels >= 0) & (labels < count), picked, 0) * (1 - smoothing)
    if smoothing:
        reward = reward + logits.sum(1) * (smoothing / (size * count))
    own = torch.stack([logits.logsumexp(1), reward])
    parts = [torch.empty_like(own) for _ in range(size)]
    dist.all_gather(parts, own.detach(), group=group)
    parts[rank] = own
    logsumexps, rewards = torch.stack(parts, 1)
    logsumexp = logsumexps.logsumexp(0)
    return logsumexp - rewards.sum(0), logsumexp


def cross_entropy_loss(
    logits: Tensor,
    labels: Tensor,
    precomputed_lse: Tensor | None = None,
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    lse_square_scale: float = 0.0,
    ignore_index: int = -100,
    inplace_backward: bool = False,
    process_group: dist.ProcessGroup | None = None,
) -> tuple[Tensor, Tensor]:
    """Gives each row's loss, and the z-loss that is part of it, which has no gradient.

    `precomputed_lse` and `inplace_backward` only save work in NVIDIA's kernel, and have no effect.
    """
    if logits.dim() != 2 or labels.shape != logits.shape[:1] or labels.is_floating_point():
        raise RuntimeError(
            "Cross-entropy takes logits [rows, classes] and an integer label for each row, but got "
            f"{described(logits)} and {described(labels)}."
        )
    logits, labels = widened(logits), labels.long()
    if logit_scale != 1:
        logits = logits * logit_scale
    if process_group is not None and process_group.size() > 1:
        losses, logsumexp = _over_processes(logits, labels, label_smoothing, process_group)
        losses = losses.masked_fill(labels == ignore_index, 0)
    else:
        losses = F.cross_entropy(
            logits,
            labels,
            ignore_index=ignore_index,
            reduction="none",
            label_smoothing=label_smoothing,
        )
        if not lse_square_scale:
            return losses, torch.zeros_like(losses)
        logsumexp = logits.logsumexp(1)
    z_losses = (lse_square_scale * logsumexp.square()).masked_fill(labels == ignore_index, 0)
    return losses + z_losses, z_losses.detach()
