"""Random ops: their distributions, their supports and their use of the generator."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import distributions

import torch_dipu
from tests.composed.support import ASCEND, BASIC
from tests.support.set_ups import slow, under

pytestmark = under(BASIC, slow(ASCEND))
COUNT = 20_001
# A true sample's distribution function strays so far once in about 100,000 times.
MOST_GAP = 2.5 / math.sqrt(COUNT)


def default_generator():
    torch.cuda.init()
    return torch.cuda.default_generators[0]


def draw(function, dtype=torch.float32):
    """Checks that it stays on the device, draws once, and repeats with its seed but not without."""
    generator = default_generator()
    results = []
    with torch_dipu.record_fallbacks() as report:
        for is_seeded in (True, True, False):
            if is_seeded:
                torch.manual_seed(0)
            offset = generator.get_offset()
            results.append(function(torch.empty(COUNT, dtype=dtype, device="cuda")).cpu())
            assert generator.get_offset() == offset + 4
    assert not report
    assert torch.equal(results[0], results[1]) and not torch.equal(results[1], results[2])
    return results[0]


def assert_uniform(shares):
    assert (shares.sort().values - torch.linspace(0, 1, len(shares))).abs().max() < MOST_GAP


def assert_frequencies(values, chances):
    found = values.long().flatten().bincount(minlength=len(chances)) / values.numel()
    assert (found - torch.tensor(chances)).abs().max() < MOST_GAP
    assert (found == 0).tolist() == [chance == 0 for chance in chances]


CONTINUOUS = {
    "uniform": (lambda x: x.uniform_(-2, 5), distributions.Uniform(-2, 5)),
    "normal": (lambda x: x.normal_(3, 0.2), distributions.Normal(3, 0.2)),
    "around": (lambda x: torch.normal(x.fill_(3), x / 2), distributions.Normal(3, 1.5)),
    "log_normal": (lambda x: x.log_normal_(1, 0.4), distributions.LogNormal(1, 0.4)),
    "exponential": (lambda x: x.exponential_(4), distributions.Exponential(4)),
    "cauchy": (lambda x: x.cauchy_(1, 3), distributions.Cauchy(1, 3)),
    "small_gamma": (lambda x: torch._standard_gamma(x.fill_(0.3)), distributions.Gamma(0.3, 1)),
    "gamma": (lambda x: torch._standard_gamma(x.fill_(1)), distributions.Gamma(1, 1)),
    "large_gamma": (lambda x: torch._standard_gamma(x.fill_(900)), distributions.Gamma(900, 1)),
    "dirichlet": (
        lambda x: torch._sample_dirichlet(x.new_ones(COUNT, 2))[:, 0],
        distributions.Uniform(0, 1),
    ),
    "rrelu": (lambda x: F.rrelu(x.fill_(-1), 0.1, 0.4, True), distributions.Uniform(-0.4, -0.1)),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_distributions(name):
    function, distribution = CONTINUOUS[name]
    assert_uniform(distribution.cdf(draw(function)))


@under(BASIC)
def test_float64_has_all_its_digits():
    shares = draw(torch.Tensor.uniform_, torch.float64)
    assert_uniform(shares)
    assert_uniform((shares * 2**32).frac())


def test_the_two_halves_of_normal_draws_are_unrelated():
    halves = draw(torch.Tensor.normal_)[:-1].view(2, -1)
    for shift in (0, 1):
        pairs = torch.stack([halves[0].roll(-shift), halves[1]])
        assert max(each.corrcoef()[0, 1].abs() for each in (pairs, pairs.abs())) < 0.05


@under(BASIC)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_rounding_keeps_16_bits_inside_the_support(dtype):
    assert draw(torch.Tensor.uniform_, dtype).max() < 1
    assert draw(lambda x: x.uniform_(-3, -2), dtype).max() < -2
    assert draw(lambda x: x.exponential_(1e6), dtype).min() > 0


@pytest.mark.parametrize(
    ("function", "dtype", "chances"),
    [
        (lambda x: x.bernoulli_(0.3), torch.bool, [0.7, 0.3]),
        (lambda x: x.fill_(0.25).bernoulli(), torch.float16, [0.75, 0.25]),
        (lambda x: x.random_(), torch.bool, [0.5, 0.5]),
        (lambda x: x.random_(-2, 1) + 2, torch.int8, [1 / 3] * 3),
        (lambda x: x.random_(2, 5), torch.float32, [0, 0, *[1 / 3] * 3]),
        (lambda x: x.geometric_(0.5).clamp_(max=3), torch.int32, [0, 0.5, 0.25, 0.25]),
    ],
)
def test_discrete_distributions(function, dtype, chances):
    assert_frequencies(draw(function, dtype), chances)


@pytest.mark.parametrize(
    ("low", "high"), [(0, None), (-(2**63), None), (-5, 10**12), (-(2**62), 2**62 + 2**50)]
)
def test_wide_ranges_of_integers(low, high):
    values = draw(lambda x: x.random_(low, high), torch.int64)
    high = high or 2**63
    assert low <= values.min() and int(values.max()) < high
    assert_uniform((values.double() - float(low)) / float(high - low))
    assert_frequencies(values % 2, [0.5, 0.5])


def test_permutations():
    order = draw(lambda x: torch.randperm(COUNT, device="cuda"))
    assert torch.equal(order.sort().values, torch.arange(COUNT))
    assert_uniform(order.diff() % COUNT / COUNT)


def test_multinomial():
    chances = [0, 0.1, 0, 0.6, 0.3, 0]
    weights = torch.tensor(chances, device="cuda") * 7
    rows = weights.expand(COUNT, -1)
    assert_frequencies(draw(lambda _: weights.multinomial(COUNT, replacement=True)), chances)
    assert_frequencies(draw(lambda _: rows.multinomial(1)), chances)
    orders = draw(lambda _: rows.multinomial(3))
    assert_frequencies(orders[:, 0], chances)
    assert (orders.sort().values == torch.tensor([1, 3, 4])).all()


def test_a_given_generator_serves_in_place_of_the_default_one():
    x, default = torch.empty(9, device="cuda"), default_generator()
    offset = default.get_offset()
    draws = [
        x.exponential_(generator=torch.Generator("cuda").manual_seed(seed)).tolist()
        for seed in (1, 2, 1)
    ]
    assert draws[0] == draws[2] != draws[1] and default.get_offset() == offset


@under(BASIC)
@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.uniform_(2, 1),
        lambda x: x.half().uniform_(0, 1e6),
        lambda x: x.normal_(0, -1),
        lambda x: torch.normal(x, -x),
        lambda x: x.bernoulli_(1.5),
        lambda x: (x * 2).bernoulli(),
        lambda x: x.byte().random_(0, 300),
        lambda x: x.exponential_(0),
        lambda x: x.multinomial(4),
        lambda x: (x * 0).multinomial(1),
        lambda x: (x * math.nan).multinomial(2, replacement=True),
    ],
)
def test_a_wrong_call_raises(call):
    with pytest.raises(RuntimeError):
        call(torch.ones(3, device="cuda"))
