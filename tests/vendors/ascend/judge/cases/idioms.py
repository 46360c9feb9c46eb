"""Lines of common models, where a needless conversion or copy would cost a call."""

from functools import partial

import torch
from torch.nn import functional

from tests.vendors.ascend.judge.case import case, flags, integers, positive, typed

in_bfloat16 = partial(case, dtype=torch.bfloat16)
HEADS, TOKENS, IDS = (2, 3, 5, 8), (2, 5, 8), integers(9, 2, 5)


def written_out_norm(x, weight):
    wide = x.double() if x.dtype == torch.float64 else x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def rotated(x, cos, sin):
    return x * cos + torch.cat((-x[..., 4:], x[..., :4]), -1) * sin


def repeated_heads(x):
    return x[:, :, None].expand(2, 3, 2, 5, 8).reshape(2, 6, 5, 8)


def with_masked_set(x, mask):
    x[mask] = 2.5
    return x


def with_slice_set(x, y):
    x[:, 1:3] = y
    return x


in_bfloat16("written-out norm", written_out_norm, TOKENS, (8,), grad=True)
in_bfloat16("written-out rotary", rotated, HEADS, (5, 8), (5, 8), grad=(0,))
in_bfloat16("gated unit", lambda x, y: functional.silu(x) * y, TOKENS, TOKENS, grad=True)
in_bfloat16("repeated heads", repeated_heads, HEADS, grad=True)
in_bfloat16("scaled scores", lambda q, k: q @ k.mT * 0.35, HEADS, HEADS, grad=True)
in_bfloat16("merged heads", lambda x: x.transpose(1, 2).reshape(2, 5, 24), HEADS, grad=True)
in_bfloat16("sum in place of a wider tensor", lambda x, y: x.add_(y), TOKENS, typed(torch.half, 8))
case("last token", lambda x: x[:, -1].argmax(-1), TOKENS)
case("slice with gradient", lambda x: x[:, 1:3] * 2, TOKENS, grad=True)
case("set a slice", with_slice_set, TOKENS, (2, 2, 8))
case("set under a mask", with_masked_set, TOKENS, flags(*TOKENS))
case("clone", torch.clone, TOKENS)
case("repeat", lambda x: x.repeat(2, 1, 3), TOKENS)
case("full", lambda x: x.new_full((2, 3), 1.5), TOKENS)
case("cat of ids", lambda x, y: torch.cat([x, y[:, :1]], 1), IDS, IDS)
case("ids against a number", lambda x: x == 3, IDS)
case("ids against a fraction", lambda x: x > 2.5, IDS)
case("ids times a number", lambda x: x * 3, IDS)
case("ids over a number", lambda x: x / 4, IDS)
case("ids times a mask", torch.mul, IDS, flags(2, 5))
case("positions", lambda mask: (mask.long().cumsum(-1) - 1).masked_fill_(~mask, 1), flags(2, 5))
case("where with a number", lambda mask, x: torch.where(mask, x, -2.5), flags(*TOKENS), TOKENS)
case("mean with gradient", lambda x: x.mean(1), TOKENS, grad=True)
case("sqrt with gradient", torch.sqrt, positive(*TOKENS), grad=True)
case("div with gradient", torch.div, TOKENS, positive(8), grad=True)
case("clamp with gradient", lambda x: x.clamp(-0.3, 0.8), TOKENS, grad=True)
case("normalize", partial(functional.normalize, dim=-1), TOKENS)
