"""What the fused ops compute, written from the mathematics. It shares no code with dipu."""

import math

import torch


def swiglu(x):
    gate, up = x.chunk(2, -1)
    return gate / (1 + (-gate).exp()) * up


def rotary(x, cos, sin, interleaved=False):
    """As a matrix for each position."""
    width = x.shape[-1]
    first = torch.arange(0, width, 2) if interleaved else torch.arange(width // 2)
    second = first + (1 if interleaved else width // 2)
    turn = x.new_zeros(width, width)
    turn[second, first], turn[first, second] = -1, 1
    return x * cos + (x @ turn) * sin


def add_rms_norm(x, residual, weight, eps):
    total = x + residual
    roots = (total.square().mean(-1, keepdim=True) + eps) ** -0.5
    return total * roots * weight, total, roots.detach()


def attention(query, key, value, bias, scale):
    """Of [..., heads, tokens, width]. A row that sees nothing gives zeros and infinity."""
    key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    scores = query @ key.mT * scale + bias
    is_blind = scores.isneginf().all(-1, keepdim=True)
    weights = scores.masked_fill(is_blind, 0).softmax(-1).masked_fill(is_blind, 0)
    return weights @ value, scores.detach().logsumexp(-1).masked_fill(is_blind[..., 0], math.inf)


def in_window(query, key, value, scale, left, right):
    """Of one sequence, as [tokens, heads, width]."""
    ahead = torch.arange(len(key)) - torch.arange(len(query))[:, None] - (len(key) - len(query))
    hidden = ((ahead > right) & (right >= 0)) | ((ahead < -left) & (left >= 0))
    bias = torch.zeros(ahead.shape).masked_fill(hidden, -math.inf)
    output, logsumexp = attention(*(x.transpose(0, 1) for x in (query, key, value)), bias, scale)
    return output.transpose(0, 1), logsumexp


def varlen(query, key, value, rows, keys, *options):
    sequences = zip(query.split(rows), key.split(keys), value.split(keys), strict=True)
    outputs, sums = zip(*(in_window(*each, *options) for each in sequences), strict=True)
    return torch.cat(outputs), torch.cat(sums, 1)


def paged(query, keys, values, table, lengths, *options):
    def one(rows, blocks, length):
        seen = (x[blocks.long()].flatten(0, 1)[:length] for x in (keys, values))
        return in_window(rows, *seen, *options)[0]

    return torch.stack([one(*each) for each in zip(query, table, lengths, strict=True)])
