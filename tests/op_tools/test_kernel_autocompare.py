"""DIPU_AUTOCOMPARE_OPS_LIST judges a vendor's kernels by float64."""

import torch

from tests.support.set_ups import HOST, on_vendor, under

COMPARING = {"DIPU_AUTOCOMPARE_OPS_LIST": ".*"}
PRODUCTS = on_vendor("products").but(**COMPARING)


def multiply():
    torch.manual_seed(0)
    for dtype in (torch.float32, torch.bfloat16):
        left, right = torch.randn(2, 32, 4096).mul(30).to("cuda", dtype)
        right[0] = left[0].roll(2048) * torch.arange(4096).ge(2048).mul(2).sub(1).cuda()
        left @ right.T


def verdicts(capfd):
    lines = capfd.readouterr().out.splitlines()
    return [line.removeprefix("autocompare:\t").partition(",")[0] for line in lines]


@under(PRODUCTS)
def test_float32_sums_pass_where_their_terms_cancel(capfd):
    multiply()
    assert verdicts(capfd) == ["mm result: allclose", "mm self: allclose", "mm mat2: allclose"] * 2


@under(PRODUCTS.but(PRODUCTS_SUM_IN_16_BITS=1))
def test_sum_in_16_bits_fails(capfd):
    multiply()
    assert verdicts(capfd)[::3] == ["mm result: allclose", "mm result: not_close"]


@under(HOST.but(**COMPARING))
def test_right_kernels_pass_where_the_dtype_matters(capfd):
    torch.manual_seed(0)
    x = torch.full((1 << 22,), 0.1).cuda()
    torch.linalg.vector_norm(x)  # The CPU's float32 kernel drifts here.
    x[:64].sum(0, dtype=torch.bfloat16)
    half = torch.randn(8, 300).mul(4).half().cuda()
    torch.softmax(half, 1, dtype=torch.float32), half.argmax(1)
    half.abs().mul(1000).sum(1), half * 1e-7  # They overflow and underflow.
    torch._foreach_add_([half], [half.flip(0)], alpha=0.5)
    lines = verdicts(capfd)
    assert "linalg_vector_norm result: allclose" in lines
    assert "_softmax result: allclose" in lines
    assert [line for line in lines if not line.endswith(": allclose")] == []
