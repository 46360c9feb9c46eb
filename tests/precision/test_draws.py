"""16-bit random numbers are float32's, rounded once, and stay inside their distribution."""

import pytest
import torch

NARROW = [torch.float16, torch.bfloat16]
COUNT = 1 << 18


def drawn(name, dtype, *parameters):
    torch.cuda.manual_seed(3)
    values = getattr(torch.empty(COUNT, dtype=dtype, device="cuda"), name)(*parameters)
    return values, torch.cuda.default_generators[0].get_offset()


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("name", ["normal_", "log_normal_", "cauchy_", "exponential_", "uniform_"])
def test_draws_and_offset_are_those_of_float32(name, dtype):
    (narrow, offset), (wide, wide_offset) = drawn(name, dtype), drawn(name, torch.float32)
    assert offset == wide_offset
    torch.testing.assert_close(narrow, wide.to(dtype), rtol=torch.finfo(dtype).eps, atol=2**-24)


@pytest.mark.parametrize("dtype", NARROW)
def test_tails_have_their_weight(dtype):
    assert (drawn("normal_", dtype)[0].abs() > 3.5).sum().item() == pytest.approx(122, abs=45)
    assert (drawn("uniform_", dtype)[0] < 2**-12).sum().item() == pytest.approx(64, abs=32)


@pytest.mark.parametrize("dtype", NARROW)
def test_draws_stay_inside_their_support(dtype):
    assert drawn("exponential_", dtype, 1e4)[0].min().item() > 0
    assert drawn("uniform_", dtype)[0].max().item() < 1
    assert drawn("uniform_", dtype, -3, -2)[0].max().item() < -2
    assert drawn("uniform_", dtype, 2, 2)[0].unique().tolist() == [2]
    small = torch.full((4096, 2), 0.01, dtype=dtype, device="cuda")
    assert torch._standard_gamma(small).min().item() > 0
    shares = torch._sample_dirichlet(small)
    assert 0 < shares.min().item() < shares.max().item() < 1


@pytest.mark.parametrize("dtype", NARROW)
def test_sampling_with_replacement_reaches_the_whole_vocabulary(dtype):
    torch.cuda.manual_seed(3)
    picks = torch.ones(150_000, dtype=dtype, device="cuda").multinomial(4096, replacement=True)
    assert torch.bincount(picks // 37_500).tolist() == pytest.approx([1024] * 4, abs=130)
    assert picks.unique().numel() > 3900


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_sampling_with_replacement_keeps_a_long_tails_weight(dtype):
    torch.cuda.manual_seed(3)
    weights = torch.full((150_000,), 2e-8, dtype=dtype, device="cuda")
    weights[0] = 1
    picks = weights.multinomial(100_000, replacement=True)
    assert (picks > 0).sum().item() == pytest.approx(300, abs=70)
