"""Older chips, and installs that lack a kernel."""

import pytest
import torch
import torch.nn.functional as F

from tests.support.set_ups import under
from tests.vendors.ascend.controls import calls, fail_next
from tests.vendors.ascend.set_ups import ASCEND


@under(ASCEND.but(STAND_IN_CHIP="Ascend910A"))
def test_the_first_910_rounds_nothing_more_than_later_chips():
    torch.manual_seed(0)
    draws = torch.empty(10_000, dtype=torch.half, device="cuda").normal_(1024.4, 1)
    assert abs(draws.double().mean().item() - 1024.4) < 0.1
    x, pool = torch.rand(1, 2, 6, 6), torch.nn.AdaptiveAvgPool2d(4)
    assert torch.allclose(pool(x.cuda()).cpu(), pool(x), rtol=1e-6)


def test_a_missing_or_refused_kernel_is_composed_or_falls_back_with_one_notice():
    def program():
        x = torch.arange(3.0)
        for _ in range(3):
            assert torch.equal(x.cuda().exp().cpu(), x.exp())
            assert torch.equal(x.cuda().cos().cpu(), x.cos())
            assert x.short().cuda().relu().tolist() == [0, 1, 2]
            fail_next("aclnnCumsumGetWorkspaceSize", 561003)
            assert torch.equal(x.cuda().cumsum(0).cpu(), x.cumsum(0))
            assert x.cuda().neg().tolist() == [0, -1, -2]

    lines = ASCEND.call(
        program, without=["aclnnExp", "aclnnCosGetWorkspaceSize"]
    ).stderr.splitlines()
    noticed = [line.split()[1] for line in lines if "falls back" in line]
    assert noticed == ["aten::exp", "aten::cos"]


@pytest.mark.fresh
@pytest.mark.parametrize(
    ("set_up", "has_topk"),
    [
        (ASCEND.but(STAND_IN_CHIP="Ascend910B"), False),
        (ASCEND.but(STAND_IN_CHIP="Ascend310P3"), True),
    ],
)
def test_older_chips_decompose_attention_and_never_round_products_to_float16(has_topk):
    torch.backends.cuda.matmul.allow_tf32 = True
    x = torch.randn(1, 2, 5, 8)

    def attend(x):
        return F.scaled_dot_product_attention(x, x, x)

    assert torch.allclose(attend(x.cuda()).cpu(), attend(x), atol=1e-5)
    assert calls()["aclnnSoftmax"] and not calls()["aclnnFlashAttentionScore"]
    assert not calls()["aclnnBatchMatMul"]
    assert torch.equal(x.cuda().topk(2).values.cpu(), x.topk(2).values)
    assert calls()["aclnnTopk"] == has_topk


def test_a_package_for_another_chip_falls_back_with_canns_words():
    def program():
        def work(x):
            x = F.rms_norm(F.scaled_dot_product_attention(x, x, x), [8], x[0, 0, 0]).triu()
            return torch._foreach_exp([x + torch.zeros_like(x)])[0]

        x = torch.randn(1, 2, 5, 8)
        for _ in range(2):
            assert torch.allclose(work(x.cuda()).cpu(), work(x), atol=1e-4)

    notices = ASCEND.call(program, STAND_IN_BINARIES=0).stderr
    answers = {"TriuGetWorkspaceSize": 561103, "RmsNormGetWorkspaceSize": 561003}
    for call, result in (answers | {"FlashAttentionScore": 561000}).items():
        assert notices.count(f"aclnn{call} returned {result} (EZ9999") == 1
    assert "has no binary" in notices
    assert "CANN" not in ASCEND.call(program, STAND_IN_BINARIES=0, DIPU_ON_FALLBACK="SILENT").stderr
