"""Calls on which a kernel that computes in 16 bits goes wrong, and that PyTorch's samples lack.

bfloat16 stops counting at 256 and float16 at 2048. float16 ends at 65,504, and has no 1e-8.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional

from torch_dipu._conform.trees import gradients

TERMS = (300, 3000, 70_000)
NUMBERS = (1e-8, 1e-3, 0.999, -0.999, 3.3, 1e5, -1e5)

Work = Callable[[], object]
Tensor = torch.Tensor


class Inputs:
    """Makes the tensors of one call, whose sums have about `n` terms."""

    def __init__(self, dtype: torch.dtype, terms: int, has_gaps: bool = False) -> None:
        self.n = terms
        self.side = math.isqrt(terms) + 1
        self.edge = round(terms ** (1 / 3)) + 1
        self.dtype = dtype
        self.made: list[Tensor] = []
        self._step = 2 if has_gaps else 1

    def fixed(self, *shape: int, low: float = 0.25, high: float = 0.75) -> Tensor:
        """Of one sign by default, so that sums grow. With 70,000 terms they still fit float16."""
        values = torch.rand(*shape, self._step, dtype=torch.float32) * (high - low) + low
        return values.to(self.dtype).cuda()[..., 0]

    def __call__(self, *shape: int, low: float = 0.25, high: float = 0.75) -> Tensor:
        """The same, and its gradient is wanted."""
        self.made.append(self.fixed(*shape, low=low, high=high).requires_grad_())
        return self.made[-1]

    def index(self, *shape: int, below: int = 1) -> Tensor:
        return torch.randint(below, shape).cuda()

    def image(self, channels: int = 2) -> Tensor:
        return self(1, channels, self.side, self.side)

    def volume(self) -> Tensor:
        return self(1, 2, self.edge, self.edge, self.edge)

    def last(self) -> Tensor:
        return self.image(4).contiguous(memory_format=torch.channels_last)

    def sparse(self) -> Tensor:
        """Every entry is in one place."""
        return torch.sparse_coo_tensor(self.index(1, self.n), self.fixed(self.n, 2), (3, 2))


def _reductions() -> dict[str, Callable[[Inputs], Any]]:
    along: dict[str, Callable[[Tensor, int], Any]] = {
        name: getattr(torch, name)
        for name in (
            *("sum", "nansum", "mean", "var", "std", "var_mean", "logsumexp"),
            *("cumsum", "logcumsumexp", "softmax", "log_softmax"),
        )
    }
    along["prod"] = lambda x, dim: (x / 64 + 127 / 128).prod(dim)
    along["cumprod"] = lambda x, dim: (x / 64 + 127 / 128).cumprod(dim)
    for order in (0, 1, 2, 3):
        along[f"norm{order}"] = lambda x, dim, p=order: x.norm(p, dim)  # type: ignore[misc]

    def both_ways(reduce: Callable[[Tensor, int], Any], t: Inputs) -> Any:
        return reduce(t(2, t.n), 1), reduce(t(t.n, 2), 0)

    return {name: functools.partial(both_ways, reduce) for name, reduce in along.items()}


def _sampled(t: Inputs, image: Tensor, mode: str) -> Any:
    """All over the image, and then many times in one place."""
    rank = image.dim() - 2
    ones = (1,) * rank
    grids = t(*ones, 200, rank, low=-1, high=1), t(*ones, t.n, rank, low=0, high=1e-3)
    return [functional.grid_sample(image, grid, mode, align_corners=False) for grid in grids]


def _resized(t: Inputs, mode: str, rank: int, **options: Any) -> Any:
    side = (t.n, t.side, t.edge)[rank - 1]
    return [
        functional.interpolate(t(1, 2, *[before] * rank), [after] * rank, mode=mode, **options)
        for before, after in [(2, side), (side, 3), (side, side + 7)]
    ]


def _loss(name: str, t: Inputs) -> Any:
    return getattr(functional, name)(t(t.n, 2, low=0.01), t.fixed(t.n, 2))


_LOSSES = (
    *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "soft_margin_loss"),
    *("binary_cross_entropy", "binary_cross_entropy_with_logits"),
)

LONG_SUMS: dict[str, Callable[[Inputs], Any]] = {
    **_reductions(),
    **{name: functools.partial(_loss, name) for name in _LOSSES},
    "sum of several dims": lambda t: t(t.side, 2, t.side).sum((0, 2)),
    "whole sums": lambda t: (t(t.n).sum(), t(t.n).mean(), t(t.n).norm(), t(t.n).dist(t(t.n), 3)),
    "broadcast": lambda t: t(t.n, 2) * t(2) + t(2),
    "trace": lambda t: t(1).expand(min(t.n, 3000), min(t.n, 3000)).detach().trace(),
    "foreach norm": lambda t: [
        torch._foreach_norm([t.fixed(t.n), t.fixed(9)], p) for p in (1, 2, 3)
    ],
    "renorm": lambda t: t(2, t.n).renorm(2, 0, 1),
    "distances": lambda t: (
        [torch.cdist(t(2, t.n), t(2, t.n), p) for p in (1, 2)],
        functional.pdist(t(3, t.n)),
    ),
    "dot": lambda t: (t(t.n) @ t(t.n), t(3, t.n) @ t(t.n), t(t.n) @ t(t.n, 3)),
    "mm": lambda t: (t(3, t.n) @ t(t.n, 5), t(t.n, 3) @ t(3, 5)),
    "linear": lambda t: [functional.linear(t(rows, t.n), t(3, t.n), t(3)) for rows in (1, 5, 17)],
    "linear over many rows": lambda t: functional.linear(t(t.n, 3), t(2, 3), t(2)),
    "bmm": lambda t: torch.baddbmm(t(2, 3, 3), t(2, 3, t.n), t(2, t.n, 3)).bmm(t(2, 3, 2)),
    "addbmm": lambda t: torch.addbmm(t(2, 2), t(t.side, 2, t.side), t(t.side, t.side, 2)),
    "bilinear": lambda t: functional.bilinear(t(t.n, 2), t(t.n, 2), t(2, 2, 2)),
    "conv1d": lambda t: functional.conv1d(t(1, 2, t.n), t(2, 2, 3), t(2)),
    "conv2d": lambda t: [
        functional.conv2d(x, t(4, 4 // groups, 3, 3), t(4), dilation=step, groups=groups)
        for x, groups, step in [(t.image(4), 1, 1), (t.last(), 4, 1), (t.image(4), 2, 2)]
    ],
    "conv2d of a large batch": lambda t: functional.conv2d(
        t(min(t.n, 4096), 1, 1, 1), t(1, 1, 1, 1)
    ),
    "conv3d": lambda t: functional.conv3d(t.volume(), t(2, 2, 2, 2, 2), t(2)),
    "conv_transpose2d": lambda t: functional.conv_transpose2d(t.image(), t(2, 2, 3, 3), t(2)),
    "avg_pool": lambda t: (
        functional.avg_pool2d(t.image(), t.side - 1, 1),
        functional.avg_pool2d(t.last(), t.side),
        functional.avg_pool3d(t.volume(), t.edge - 1, 1),
    ),
    "adaptive_avg_pool": lambda t: (
        [functional.adaptive_avg_pool2d(x, (1, 2)) for x in (t.image(), t.last())],
        functional.adaptive_avg_pool2d(t(1, 2, 1, 2), t.side),
        functional.adaptive_avg_pool3d(t.volume(), (1, 1, 2)),
    ),
    "max_pool": lambda t: (
        functional.max_pool2d(t(1, 1, 40, 40, high=40), 21, 1),
        functional.adaptive_max_pool2d(t(1, 2, 1, 2), t.side),
    ),
    "fractional_max_pool": lambda t: functional.fractional_max_pool2d(
        t(1, 1, 3, t.n), 2, (1, t.n * 2 // 3), _random_samples=t.fixed(1, 1, 2)
    ),
    "windows": lambda t: (
        functional.fold(t(1, 600, 600), (1, 1199), (1, 600)),
        t(1199).unfold(0, 600, 1),
        functional.pad(t(1, 1, 2), (t.n, 0), "replicate"),
        functional.pad(t(1, 1, 2, 2), (t.side, 0, t.side, 0), "replicate"),
    ),
    "nearest": lambda t: [_resized(t, "nearest", rank) for rank in (1, 2, 3)],
    "linear resize": lambda t: (_resized(t, "linear", 1), _resized(t, "trilinear", 3)),
    "bilinear resize": lambda t: [_resized(t, "bilinear", 2, antialias=x) for x in (False, True)],
    "bicubic resize": lambda t: _resized(t, "bicubic", 2),
    "grid_sample": lambda t: [
        _sampled(t, t.image(), x) for x in ("bilinear", "nearest", "bicubic")
    ],
    "grid_sample of a volume": lambda t: _sampled(t, t.volume(), "bilinear"),
    "affine_grid": lambda t: functional.affine_grid(
        t.fixed(1, 2, 3, low=-1), [1, 1, t.side, t.side], align_corners=False
    ),
    "ranges": lambda t: [
        make(dtype=t.dtype, device="cuda")
        for make in (
            functools.partial(torch.arange, 0.1, t.n / 7, 1 / 7),
            functools.partial(torch.linspace, -3.3, 1000, t.n),
            functools.partial(torch.logspace, -3.3, 3.3, t.n),
            functools.partial(torch.hann_window, t.n),
            functools.partial(torch.kaiser_window, t.n),
        )
    ],
    "batch_norm": lambda t: [
        functional.batch_norm(x, t.fixed(4), t.fixed(4), t(4), t(4), training=is_training)
        for x, is_training in [(t.image(4), True), (t.last(), True), (t(t.n, 4), False)]
    ],
    "norms with float32 weights": lambda t: [
        norm(t.image(4), weight=weight, bias=weight + 1)
        for weight in [t(4).float()]
        for norm in (
            functools.partial(
                functional.batch_norm, running_mean=None, running_var=None, training=True
            ),
            functools.partial(functional.group_norm, num_groups=2),
        )
    ],
    "group_norm": lambda t: functional.group_norm(t.image(4), 2, t(4), t(4)),
    "layer_norm": lambda t: [
        functional.layer_norm(t(rows, width), [width], t(width), t(width))
        for rows, width in [(2, t.n), (t.n, 8)]
    ],
    "rms_norm": lambda t: [
        functional.rms_norm(t(rows, width, high=400), [width], t(width), 1e-6)
        for rows, width in [(2, t.n), (t.n, 8)]
    ],
    "weight_norm": lambda t: (
        torch._weight_norm(t(2, t.n), t(2, 1), 0),
        torch._weight_norm(t(t.n, 2), t(1, 2), 1),
    ),
    "attention": lambda t: [
        functional.scaled_dot_product_attention(
            t(1, 1, queries, 8), t(1, 1, keys, 8, low=-1, high=1), t(1, 1, keys, 8)
        )
        for queries, keys in [(2, t.n), (t.n, 2)]
    ],
    "cross_entropy": lambda t: (
        functional.cross_entropy(t(t.n, 5), t.index(t.n, below=5)),
        functional.cross_entropy(t(t.n, 5), t.index(t.n, below=5), t.fixed(5), ignore_index=1),
        functional.cross_entropy(t(2, t.n), t.index(2)),
        functional.cross_entropy(t.image(5), t.index(1, t.side, t.side, below=5)),
    ),
    "margin losses": lambda t: (
        functional.multi_margin_loss(t(t.n, 3), t.index(t.n)),
        functional.multi_margin_loss(t(2, t.n), t.index(2)),
        functional.multilabel_margin_loss(t(t.n, 3), t.index(t.n, 3)),
    ),
    "squares that overflow": lambda t: functional.mse_loss(
        t(t.n, low=-300, high=300), t.fixed(t.n)
    ),
    "embedding": lambda t: [
        functional.embedding(t.index(t.n, below=2), t(4, 3), 1, scale_grad_by_freq=x)
        for x in (False, True)
    ],
    "embedding_bag": lambda t: (
        [
            functional.embedding_bag(t.index(1, t.n, below=2), t(4, 3), mode=x)
            for x in ("sum", "mean")
        ],
        functional.embedding_bag(t.index(t.n, 2, below=2), t(4, 3), mode="max"),
        functional.embedding_bag(
            t.index(1, t.n), t(4, 3), mode="sum", per_sample_weights=t(1, t.n)
        ),
    ),
    "embedding with max_norm": lambda t: functional.embedding(
        t.index(2), t.fixed(3, t.n), max_norm=1
    ),
    "lookups": lambda t: (
        t(3, 2).index_select(0, t.index(t.n)),
        t(3, 2).gather(0, t.index(t.n, 2)),
        t(3, 2)[t.index(t.n)],
        t(3, 2).take(t.index(t.n)),
    ),
    "index_add": lambda t: (
        t(3, 2).index_add(0, t.index(t.n), t(t.n, 2), alpha=0.7),
        t.fixed(2, 3).index_add_(1, t.index(t.n), t.fixed(2, t.n)),
        t(3, 2).index_reduce(0, t.index(t.n), t(t.n, 2), "mean"),
    ),
    "scatter_add": lambda t: (
        t(3, 2).scatter_add(0, t.index(t.n, 2), t(t.n, 2)),
        t.fixed(3, 2).scatter_(0, t.index(t.n, 2), 0.3, reduce="add"),
        [t(3, 2).scatter_reduce(0, t.index(t.n, 2), t(t.n, 2), x) for x in ("sum", "mean")],
    ),
    "index_put": lambda t: (
        t(3, 2).index_put((t.index(t.n),), t(t.n, 2), accumulate=True),
        t(3, 2).put(t.index(t.n), t(t.n), accumulate=True),
    ),
    "counts": lambda t: (
        t.fixed(t.n).histc(2, 0, 1),
        torch.segment_reduce(t(t.n), "sum", lengths=torch.tensor([t.n]).cuda()),
    ),
    "sparse": lambda t: (
        t.sparse().coalesce(),
        t.sparse().to_dense(),
        t.sparse().abs(),
        t.fixed(3, 2).add_(t.sparse(), alpha=-0.3),
    ),
}

# Each takes three tensors and a number.
WITH_NUMBERS: dict[str, Callable[[Tensor, Tensor, Tensor, Any], Any]] = {
    "operators": lambda x, y, z, n: (
        x + n,
        x - n,
        n - x,
        x * n,
        n * x,
        x / n,
        x.detach() // n,
        x % n,
    ),
    "in place": lambda x, y, z, n: [
        getattr(x.detach().clone(), name)(n) for name in ("add_", "sub_", "mul_", "div_", "fmod_")
    ],
    "zero-dimensional": lambda x, y, z, n: [
        function(*pair)
        for function in (torch.add, torch.sub, torch.mul, torch.div, torch.atan2, torch.maximum)
        for pair in [(x, torch.tensor(n)), (torch.tensor(n, dtype=torch.float64), x)]
    ],
    "alpha": lambda x, y, z, n: (x.add(y, alpha=n), x.sub(y, alpha=n), torch.rsub(x, y, alpha=n)),
    "value": lambda x, y, z, n: (
        x.addcmul(y, z, value=n),
        x.addcdiv(y.detach(), z.detach(), value=n),
        x.lerp(y, n),
    ),
    "powers": lambda x, y, z, n: (
        x.abs() ** n,
        abs(n) ** x,
        x.xlogy(abs(n)),
        x.logit(abs(n) % 0.4),
    ),
    "limits": lambda x, y, z, n: (
        x.clamp(-abs(n), abs(n)),
        x.clamp_min(n),
        x.clamp_max(n),
        functional.hardtanh(x, -abs(n), abs(n)),
    ),
    "comparisons": lambda x, y, z, n: (x == n, x < n, x >= n),
    "activations": lambda x, y, z, n: (
        functional.leaky_relu(x, n),
        functional.elu(x, n),
        functional.celu(x, abs(n)),
        functional.softplus(x, abs(n)),
        functional.softshrink(x, min(abs(n), 1e4)),
        functional.smooth_l1_loss(x, y, reduction="none", beta=abs(n)),
        functional.huber_loss(x, y, reduction="none", delta=abs(n)),
    ),
    "products": lambda x, y, z, n: (
        torch.addmm(x[:8], y[:24].view(3, 8), z[:64].view(8, 8).t(), beta=n),
        torch.addmm(x[:8], y[:24].view(3, 8), z[:64].view(8, 8), alpha=n),
        torch.baddbmm(x[:8], y[:24].view(1, 3, 8), z[:64].view(1, 8, 8), beta=n, alpha=n),
        torch.addmv(x[:3], y[:24].view(3, 8), z[:8], beta=n, alpha=n),
        torch.addr(x[:8], y[:3], z[:8], beta=n, alpha=n),
    ),
    "foreach": lambda x, y, z, n: [
        getattr(torch, f"_foreach_{name}")([x.detach().abs(), y.detach()], number)
        for name in ("add", "sub", "mul", "div", "pow", "clamp_min", "clamp_max")
        for number in (n, [n, -n])
    ],
    "foreach with several lists": lambda x, y, z, n: (
        torch._foreach_add([x, y], [y, z], alpha=n),
        torch._foreach_sub([x, y], [y, z], alpha=n),
        torch._foreach_mul([x, y], torch.tensor(n)),
        torch._foreach_addcmul([x, y], [y, z], [z, x], n),
        torch._foreach_addcdiv([x, y], [y.detach()] * 2, [z.detach()] * 2, [n, -n]),
        torch._foreach_lerp([x, y], [y, z], n),
    ),
    "small inputs": lambda x, y, z, n: [
        (getattr(torch, name)(small), getattr(torch, f"_foreach_{name}")([small, small]))
        for small in [(y * min(abs(n), 1e-5)).detach().abs()]
        for name in ("expm1", "log1p", "tanh", "sin", "erf")
    ],
}


def _with_gradients(call: Callable[[Inputs], Any], inputs: Inputs) -> None:
    gradients(call(inputs), inputs.made)


def _spread(t: Inputs) -> Tensor:
    """Sizes from 1e-4 to 6e4, among them some that the numbers cancel."""
    values = (
        t.fixed(67, low=-1, high=1).float().cpu() * torch.logspace(-4, 4, 67)[torch.randperm(67)]
    )
    special = torch.tensor([1, -1, 0.125, 3.3, -3.3, 1e-3, 6e4, -6e4])
    values[torch.randperm(67)[:8]] = special
    tensor = t(67)
    tensor.detach().copy_(values)
    return tensor


def long_sum(name: str, dtype: torch.dtype, terms: int, has_gaps: bool = False) -> None:
    """Runs one of LONG_SUMS on the device, forward and backward."""
    _with_gradients(LONG_SUMS[name], Inputs(dtype, terms, has_gaps))


def with_number(name: str, dtype: torch.dtype, number: float, has_gaps: bool = False) -> None:
    """The same for one of WITH_NUMBERS."""
    _with_gradients(
        lambda t: WITH_NUMBERS[name](_spread(t), _spread(t), _spread(t), number),
        Inputs(dtype, 0, has_gaps),
    )


def _with_each_number(name: str, dtype: torch.dtype) -> None:
    for number in NUMBERS:
        with_number(name, dtype, number)


def hard_works(dtype: torch.dtype) -> Iterator[list[tuple[Work, Work]]]:
    """Both kinds. Each call comes as a quick run that makes the same ops, and at its hardest."""
    partial = functools.partial
    yield [
        (partial(with_number, name, dtype, NUMBERS[1]), partial(_with_each_number, name, dtype))
        for name in WITH_NUMBERS
    ]
    yield [
        (partial(long_sum, name, dtype, TERMS[0]), partial(long_sum, name, dtype, TERMS[-1]))
        for name in LONG_SUMS
    ]
