"""Random ops. Each draws once, and all but uniform numbers and integers stand on those."""

import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Generator, Tensor

from torch_dipu._compose import basic
from torch_dipu._compose.book import FLOATS, NARROW, NUMBERS, REAL, recipe, require
from torch_dipu._compose.numbers import Number, is_on_cpu
from torch_dipu._compose.recipes.formulas import check_on_device, choose, wide, wide_dtype

aten = torch.ops.aten
_Words = Callable[[Tensor, Generator | None], Tensor]  # 64 random bits for each element.
# The widest range of integers that every vendor's own `random_` is expected to have.
_SHORT_RANGE = 2**24
# Each of Marsaglia and Tsang's tries succeeds more than 95 times in 100.
_GAMMA_TRIES = 6


def _digits_of(dtype: torch.dtype) -> int:
    return 1 - round(math.log2(torch.finfo(dtype).eps))


def _just_below(bound: float, dtype: torch.dtype) -> float:
    """The greatest number of `dtype` that is less than `bound`."""
    limits = torch.finfo(dtype)
    size = max(abs(math.nextafter(bound, -math.inf)), limits.tiny)
    step = math.ldexp(limits.eps, math.frexp(size)[1] - 1)
    return (math.ceil(bound / step) - 1) * step


def _least_positive(dtype: torch.dtype) -> float:
    return 2.0**-24 if dtype == torch.float16 else torch.finfo(dtype).tiny


def _shares(like: Tensor, shape: Sequence[int], generator: Generator | None) -> Tensor:
    """Uniform in [0, 1), with 32 bits or more."""
    dtype = torch.float64 if like.dtype == torch.float64 else torch.float32
    return like.new_empty(shape, dtype=dtype).uniform_(generator=generator)


def _scale_into(x: Tensor, draws: Tensor, scale: float, shift: float) -> None:
    """Overwrites `draws`."""
    if shift == 0:
        torch.mul(draws, scale, out=x)
    else:
        torch.add(draws.mul_(scale), shift, out=x)


def _words_from_bits(like: Tensor, generator: Generator | None) -> Tensor:
    return basic.random_bits(2 * like.numel(), like, generator).view(torch.int64).view(like.shape)


def _words_from_short_ranges(like: Tensor, generator: Generator | None) -> Tensor:
    parts = like.new_empty((3, *like.shape), dtype=torch.int64)
    high, middle, low = parts.random_(0, _SHORT_RANGE, generator=generator)
    return (high * _SHORT_RANGE).add_(middle).mul_(_SHORT_RANGE).add_(low)


@recipe(aten.uniform_)
def _uniform(x: Tensor, low: float, high: float, generator: Generator | None) -> None:
    most = torch.finfo(x.dtype).max
    require(-most <= low <= high <= most and high - low <= most)
    if x.numel() == 0:
        return
    dtype = wide_dtype(x.dtype)
    if dtype == torch.float64:
        bits = _words_from_bits(x, generator)
    else:
        bits = basic.random_bits(x.numel(), x, generator).view(x.shape)
    steps = 2 ** _digits_of(dtype)
    counts = bits.bitwise_and_(steps - 1).to(dtype)
    if (low, high, dtype) == (0, 1, x.dtype):
        torch.mul(counts, 1 / steps, out=x)
    else:  # Rounding must not reach the upper bound.
        values = counts.mul_((high - low) / steps).add_(low)
        x.copy_(values.clamp_max_(max(_just_below(high, x.dtype), low)))


def _whole_range(dtype: torch.dtype) -> range:
    """The integers that `dtype` holds with no gaps between them."""
    if dtype in FLOATS:
        return range(-(2 ** _digits_of(dtype)), 2 ** _digits_of(dtype) + 1)
    return (
        range(2)
        if dtype == torch.bool
        else range(torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1)
    )


def _integers(
    words_of: _Words, x: Tensor, low: int, high: int | None, generator: Generator | None
) -> None:
    held = _whole_range(x.dtype)
    high = held.stop if high is None else high
    require(held.start <= low < high <= held.stop)
    is_the_part = (x.dtype, low, high) == (torch.int64, 0, _SHORT_RANGE)
    require(words_of is _words_from_bits or not is_the_part)
    if x.numel() == 0:
        return
    count, words = high - low, words_of(x, generator)
    if count > 2**63:  # Those outside are fewer than those inside, so one shift brings them in.
        shifted = words + (2**64 - count)
        is_inside = (words >= low) & (words <= high - 1)
        x.copy_(torch.where(is_inside, words, shifted))
        return
    offsets = words.bitwise_and_(count - 1) if count.bit_count() == 1 else words.remainder_(count)
    x.copy_(offsets.add_(low) if low else offsets)


def _integers_below(words_of: _Words, x: Tensor, high: int, generator: Generator | None) -> None:
    _integers(words_of, x, 0, high, generator)


def _natural_numbers(words_of: _Words, x: Tensor, generator: Generator | None) -> None:
    _integers(words_of, x, 0, None, generator)


for _words_of in (_words_from_bits, _words_from_short_ranges):
    recipe(getattr(aten.random_, "from"), dtypes=REAL)(functools.partial(_integers, _words_of))
    recipe(aten.random_.to, dtypes=REAL)(functools.partial(_integers_below, _words_of))
    recipe(aten.random_, dtypes=REAL)(functools.partial(_natural_numbers, _words_of))


@recipe(aten.randperm.generator_out)
def _permutation(count: int, generator: Generator | None, out: Tensor) -> None:
    """With keys of 63 bits, a tie is too rare to matter."""
    require(out.dtype in NUMBERS and 0 <= count <= _whole_range(out.dtype).stop)
    require(out.numel() == 0 or out.shape == (count,))
    keys = out.new_empty(count, dtype=torch.int64).random_(generator=generator)
    out.resize_(count).copy_(keys.argsort(stable=True))


def _normal_from(shares: Tensor) -> Tensor:
    """Box and Muller's transform, in place. The first dimension has the size 2."""
    radius = shares[0].neg().log1p_().mul_(-2).sqrt_()
    angle = shares[1] * math.tau
    torch.cos(angle, out=shares[0])
    torch.sin(angle, out=shares[1])
    return shares.mul_(radius)


@recipe(aten.normal_)
def _normal(x: Tensor, mean: float, deviation: float, generator: Generator | None) -> None:
    require(deviation >= 0)
    if x.numel() > 0:
        pairs = _normal_from(_shares(x, (2, (x.numel() + 1) // 2), generator))
        _scale_into(x, pairs.view(-1)[: x.numel()].view(x.shape), deviation, mean)


@recipe(aten.normal.Tensor_float, aten.normal.float_Tensor, aten.normal.Tensor_Tensor, fills=True)
def _normal_around(
    mean: Number, deviation: Number, generator: Generator | None, *, out: Tensor
) -> None:
    # CUDA waits for this check too.
    if not (deviation >= 0 if is_on_cpu(deviation) else (deviation >= 0).all()):
        raise ValueError("a standard deviation is negative")
    draws = out.new_empty(out.shape, dtype=wide_dtype(out.dtype)).normal_(generator=generator)
    torch.add(draws.mul_(deviation), mean, out=out)


@recipe(aten.log_normal_)
def _log_normal(x: Tensor, mean: float, deviation: float, generator: Generator | None) -> None:
    require(deviation > 0)
    logarithms = torch.empty_like(x, dtype=wide_dtype(x.dtype))
    torch.exp(logarithms.normal_(mean, deviation, generator=generator), out=x)


def _negative_exponentials(like: Tensor, generator: Generator | None) -> Tensor:
    """None is 0, since samplers divide by them."""
    shares = _shares(like, like.shape, generator)
    return shares.clamp_min_(torch.finfo(shares.dtype).eps / 4).neg_().log1p_()


@recipe(aten.exponential_)
def _exponential(x: Tensor, rate: float, generator: Generator | None) -> None:
    require(rate > 0)
    torch.div(_negative_exponentials(x, generator), -rate, out=x)
    if x.dtype in NARROW:
        x.clamp_min_(_least_positive(x.dtype))


@recipe(aten.geometric_, dtypes=NUMBERS)
def _geometric(x: Tensor, chance: float, generator: Generator | None) -> None:
    require(0 < chance < 1)
    x.copy_(_negative_exponentials(x, generator).div_(math.log1p(-chance)).ceil_())


@recipe(aten.cauchy_)
def _cauchy(x: Tensor, median: float, scale: float, generator: Generator | None) -> None:
    require(scale > 0)
    _scale_into(x, _shares(x, x.shape, generator).sub_(0.5).mul_(math.pi).tan_(), scale, median)


@recipe(aten.bernoulli_.float, dtypes=REAL)
def _bernoulli(x: Tensor, chance: float, generator: Generator | None) -> None:
    require(0 <= chance <= 1)
    torch.lt(_shares(x, x.shape, generator), chance, out=x)


@recipe(aten.bernoulli_.Tensor, dtypes=REAL, mixes=True)
def _bernoulli_by_tensor(x: Tensor, chances: Tensor, generator: Generator | None) -> None:
    require(chances.dtype in FLOATS and not chances.is_cpu and not x.is_cpu)
    spread = wide(chances).expand(x.shape)
    check_on_device((chances >= 0) & (chances <= 1))
    x.copy_(_shares(chances, x.shape, generator) < spread)


@recipe(aten.bernoulli.out, mixes=True)
def _bernoulli_out(chances: Tensor, generator: Generator | None, out: Tensor) -> None:
    require(out.numel() == 0 or out.shape == chances.shape)
    out.resize_(chances.shape).bernoulli_(chances, generator=generator)


def _samples_with_replacement(shares: Tensor, count: int, generator: Generator | None) -> Tensor:
    """Sums of integers are exact, so a category with no weight is never chosen."""
    ends = shares.mul_(_SHORT_RANGE**2).long().cumsum(-1)
    parts = ends.new_empty((2, *ends.shape[:-1], count))
    high, low = parts.random_(0, _SHORT_RANGE, generator=generator)
    points = torch.minimum((high * _SHORT_RANGE).add_(low), ends[..., -1:] - 1)
    return torch.searchsorted(ends, points, right=True)


@recipe(aten.multinomial, is_modelled=False)
def _multinomial(
    weights: Tensor, count: int, replaces: bool, generator: Generator | None
) -> Tensor:
    require(weights.dim() in (1, 2) and count > 0 and 0 < weights.shape[-1] <= 2**24)
    require(replaces or count <= weights.shape[-1])
    if weights.numel() == 0:
        return weights.new_empty((0, count), dtype=torch.int64)
    weights = wide(weights)
    least, greatest = weights.aminmax(dim=-1, keepdim=True)
    check_on_device((least >= 0) & (greatest > 0) & (greatest < math.inf))
    weights = weights / greatest
    if replaces and count > 1:
        return _samples_with_replacement(weights / weights.sum(-1, keepdim=True), count, generator)
    # A race in which each category runs at the speed of its weight.
    scores = weights.div_(torch.empty_like(weights).exponential_(generator=generator))
    return scores.argmax(-1, keepdim=True) if count == 1 else scores.topk(count).indices


@recipe(aten.rrelu_with_noise)
def _rrelu(
    x: Tensor, noise: Tensor, low: float, high: float, trains: bool, generator: Generator | None
) -> Tensor:
    require(noise.shape == x.shape and low <= high)
    if not trains:
        return aten.leaky_relu(x, (low + high) / 2)
    slopes = torch.empty_like(x).uniform_(low, high, generator=generator)
    return x * choose(x <= 0, slopes, 1, noise)


@recipe(aten.rrelu_with_noise_)
def _rrelu_in_place(x: Tensor, *arguments: Number) -> Tensor:
    return x.copy_(_rrelu(x, *arguments))


def _gamma_draws(shape: Tensor, generator: Generator | None) -> Tensor:
    """Marsaglia and Tsang's method. Where all tries fail, the result is the method's centre."""
    shares = _shares(shape, (2 * _GAMMA_TRIES + 1, *shape.shape), generator)
    normals = _normal_from(shares[:_GAMMA_TRIES].unflatten(0, (2, -1))).flatten(0, 1)
    is_small = shape < 1  # Such a one is drawn for `shape + 1`, and then shrunk.
    centre = shape + is_small.to(shape.dtype).sub_(1 / 3)
    width = (centre * 9).rsqrt_()
    factor = torch.ones_like(shape)
    for normal, share in zip(normals, shares[_GAMMA_TRIES:-1], strict=True):
        step = normal * width
        growth = (step + 3).mul_(step).add_(3).mul_(step)  # The cube of 1 + step, less 1.
        limit = step.log1p().mul_(3).sub_(growth).mul_(centre).addcmul_(normal, normal, value=0.5)
        factor = torch.where(share.log() < limit, step.add_(1).pow_(3), factor)
    return factor.mul_(centre).mul_(choose(is_small, (1 - shares[-1]).pow_(shape.reciprocal()), 1))


@recipe(aten._standard_gamma, is_modelled=False)
def _gamma(shape: Tensor, generator: Generator | None) -> Tensor:
    draws = _gamma_draws(wide(shape), generator).to(shape.dtype)
    return draws.clamp_min_(_least_positive(shape.dtype))


@recipe(aten._sample_dirichlet, is_modelled=False)
def _dirichlet(shapes: Tensor, generator: Generator | None) -> Tensor:
    draws = torch._standard_gamma(wide(shapes), generator)
    shares = draws.div_(draws.sum(-1, keepdim=True)).to(shapes.dtype)
    return shares.clamp_(_least_positive(shapes.dtype), _just_below(1, shapes.dtype))
