"""Formulas in float64, for the tests of the supplied libraries."""

import torch

from tests.fused.attention_reference import exact


def rotary_tables(places, pairs):
    angles = torch.arange(places)[:, None] * 0.7 ** torch.arange(pairs)
    return angles.cos().cuda(), angles.sin().cuda()


def rotated(x, cos, sin, places, interleaved):
    """Multiplies pairs as complex numbers. `places` has an entry for each token of `x`."""
    turns = torch.complex(exact(cos), exact(sin))[places].unsqueeze(-2)
    pairs = cos.size(1)
    first = torch.arange(pairs) * (2 if interleaved else 1)
    second = first + (1 if interleaved else pairs)
    turned = torch.complex(x[..., first], x[..., second]) * turns
    result = x.clone()
    result[..., first], result[..., second] = turned.real, turned.imag
    return result


def normalized(x, weight, bias, eps, is_rms):
    centred = x if is_rms else x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + eps).sqrt() * weight + bias


def cross_entropy(logits, labels, smoothing, scale, z_scale):
    """Each row's loss, and the z-loss in it. Rows with a negative label count for nothing."""
    logits, labels = logits * scale, labels.cpu()
    logsumexp = logits.exp().sum(1).log()
    wanted = (labels[:, None] == torch.arange(logits.size(1))).double() * (1 - smoothing)
    wanted += smoothing / logits.size(1)
    z_losses = z_scale * logsumexp**2 * (labels >= 0)
    return (logsumexp - (wanted * logits).sum(1)) * (labels >= 0) + z_losses, z_losses.detach()
