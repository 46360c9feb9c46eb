"""Random calls of the products, convolutions, poolings and their kin.

Each function takes `new`, which makes a random tensor of some sizes and any layout, draws its
settings from `random`, and returns the results to differentiate. PyTorch may refuse the settings.
"""

import math
from random import choice, randint, random

import torch
from torch import nn
from torch.nn import functional as F

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def _some(count, low, high):
    return [randint(low, high) for _ in range(count)]


def _coin():
    return random() < 0.5


def _planes(new, rank):
    x = new(*_some(2, 1, 3), *_some(rank, 3, 8))
    return x if _coin() else x[0].contiguous()


@case
def products(new):
    batch, rows, depth, columns = _some(4, 0, 4)
    x, y = new(batch, rows, depth), new(batch, depth, columns)
    matrix, vector = new(rows, depth), new(depth)
    factors = {"beta": choice([0, 1, -0.3]), "alpha": choice([1, 2, 0.7])}
    return [
        x @ y,
        torch.baddbmm(new(rows, 1), x, y, **factors),
        torch.addbmm(new(), x, y, **factors),
        torch.addmm(new(columns), matrix, new(depth, columns), **factors),
        torch.addmv(new(rows), matrix, vector, **factors),
        torch.addr(matrix, new(rows), vector, **factors),
        vector.dot(new(depth)),
        torch.linalg.cross(new(rows, 3, 1), new(1, 3, columns), dim=1),
    ]


@case
def convolution(new):
    rank, groups, is_transposed = randint(1, 3), randint(1, 3), _coin()
    inputs, outputs = _some(2, 1, 3)
    channels = (inputs * groups, outputs) if is_transposed else (outputs * groups, inputs)
    return torch.convolution(
        new(choice([0, 1, 2, 3]), inputs * groups, *_some(rank, 3, 7)),
        new(*channels, *_some(rank, 1, 4)),
        new(outputs * groups) if _coin() else None,
        _some(rank, 1, 3),
        _some(rank, 0, 2),
        _some(rank, 1, 2),
        is_transposed,
        _some(rank, 0, int(is_transposed and _coin())),
        groups,
    )


@case
def unfold_and_fold(new):
    x = _planes(new, 2)
    settings = _some(2, 1, 4), _some(2, 1, 2), _some(2, 0, 2), _some(2, 1, 3)
    return F.fold(F.unfold(x, *settings), x.shape[-2:], *settings)


@case
def max_pooling(new):
    rank = randint(1, 3)
    x = _planes(new, rank)
    x = x.round().masked_fill(x < 0.5, -math.inf) if _coin() else x
    settings = _some(rank, 2, 4), _some(rank, 1, 3), _some(rank, 0, 1), _some(rank, 1, 2)
    return getattr(F, f"max_pool{rank}d")(x, *settings, _coin(), return_indices=True)


@case
def unpooling(new):
    rank = randint(2, 3)
    x = _planes(new, rank)
    pooled = getattr(F, f"max_pool{rank}d")(x, 2, return_indices=True)
    return getattr(F, f"max_unpool{rank}d")(*pooled, 2, output_size=x.shape[-rank:])


@case
def average_pooling(new):
    rank = randint(2, 3)
    settings = _some(rank, 1, 4), _some(rank, 1, 3), _some(rank, 0, int(_coin())), _coin(), _coin()
    return getattr(F, f"avg_pool{rank}d")(_planes(new, rank), *settings, choice([None, None, 3]))


@case
def adaptive_pooling(new):
    rank = randint(2, 3)
    x, sizes = _planes(new, rank), _some(rank, 1, 9)
    average, greatest = (getattr(F, f"adaptive_{kind}_pool{rank}d") for kind in ("avg", "max"))
    return average(x, sizes), *greatest(x, sizes, return_indices=True)


@case
def fractional_pooling(new):
    rank = randint(2, 3)
    x = new(2, 3, *_some(rank, 6, 9))
    samples = new(2, 3, rank).detach().sigmoid()
    pool = getattr(F, f"fractional_max_pool{rank}d")
    return pool(x, _some(rank, 1, 3), _some(rank, 1, 3), None, True, samples)


def _resized(new, rank, **options):
    x = new(*_some(2, 1, 3), *_some(rank, 1, 8))
    if _coin():
        return F.interpolate(x, _some(rank, 1, 12), **options)
    return F.interpolate(
        x, scale_factor=[choice([0.6, 1, 1.7, 2, 3]) for _ in range(rank)], **options
    )


@case
def nearest_upsampling(new):
    return _resized(new, randint(1, 3), mode=choice(["nearest", "nearest-exact"]))


@case
def smooth_upsampling(new):
    rank, mode = choice([(1, "linear"), (2, "bilinear"), (2, "bicubic"), (3, "trilinear")])
    return _resized(new, rank, mode=mode, align_corners=_coin())


@case
def antialiased_upsampling(new):
    has_lanczos = hasattr(torch.ops.aten, "_upsample_lanczos2d_aa")
    mode = choice(["bilinear", "bicubic", *["lanczos"] * has_lanczos])
    # The CPU's kernel is wrong for a result of width 1.
    x, sizes = new(2, randint(1, 3), *_some(2, 1, 12)), [randint(1, 12), randint(2, 12)]
    return F.interpolate(x, sizes, None, mode, mode != "lanczos" and _coin(), antialias=True)


@case
def grid_sampling(new):
    rank = randint(2, 3)
    x, grid = new(2, randint(1, 3), *_some(rank, 1, 5)), new(2, *_some(rank, 1, 4), rank)
    mode = choice(["bilinear", "nearest", "bicubic" if rank == 2 else "bilinear"])
    return F.grid_sample(x, grid, mode, choice(["zeros", "border", "reflection"]), _coin())


@case
def recurrent_cells(new):
    batch, width, has_bias = randint(1, 3), randint(1, 4), _coin()

    def weights(gates):
        sizes = [(gates * width, 2), (gates * width, width), *[(gates * width,)] * 2 * has_bias]
        return [new(*each) for each in sizes]

    x, hidden = new(batch, 2), new(batch, width)
    states = torch.lstm_cell(x, (hidden, new(batch, width)), *weights(4))
    return torch.gru_cell(x, hidden, *weights(3)), *choice([states, states[:1], states[1:]])


@case
def transformer_inference(new):
    x = new(2, 5, 8).detach()
    options = {"activation": choice(["relu", "gelu"]), "norm_first": _coin(), "batch_first": True}
    layer = nn.TransformerEncoderLayer(8, 2, 12, **options).to(x).eval()
    later = torch.ones(5, 5, dtype=torch.bool).triu(1).to(x.device)
    mask, padding = choice([None, later]), choice([None, later[2:4]])
    with torch.no_grad():
        attended = layer.self_attn(x, x, x, padding, _coin(), mask, _coin())
        return layer(x, mask, padding), *attended


@case
def distances(new):
    order, width = choice([0, 0.5, 1, 1.5, 2, 3, math.inf]), randint(1, 4)
    x, y = new(2, 1, randint(1, 4), width), new(3, randint(1, 4), width)
    return torch.cdist(x, y, order), F.pdist(new(randint(1, 5), width), order)


@case
def ctc_loss(new):
    scores, blank = new(7, 3, 4).log_softmax(2), choice([0, 3])
    times, lengths = _some(3, 0, 7), _some(3, 0, 4)
    sizes = (3, 5) if _coin() else (sum(lengths),)
    targets = (torch.randint(3, sizes) + (blank == 0)).to(scores.device)
    return F.ctc_loss(scores, targets, times, lengths, blank, "none", _coin())
