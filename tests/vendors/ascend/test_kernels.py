import pytest

from tests.vendors.ascend.inner_tests import run_checks


def test_some_samples_of_each_op_agree_with_the_cpu(stand_in):
    code = "from tests.vendors.ascend import samples; samples.check(is_quick=True)"
    stand_in(code, DIPU_ON_FALLBACK="SILENT", STAND_IN_DELAY_US=0)


def test_what_the_samples_leave_out(stand_in):
    run_checks(stand_in, "kernel", DIPU_ON_FALLBACK="SILENT", STAND_IN_HF32=1)


def test_numbers_and_sums_are_rounded_once(stand_in):
    run_checks(stand_in, "number", DIPU_ON_FALLBACK="SILENT", STAND_IN_HF32=1, STAND_IN_DELAY_US=0)


def test_the_first_910_rounds_nothing_more_than_later_chips(stand_in):
    code = """
        import torch, torch_dipu
        torch.manual_seed(0)
        draws = torch.empty(10_000, dtype=torch.half, device="cuda").normal_(1024.4, 1)
        assert abs(draws.double().mean().item() - 1024.4) < 0.1
        x, pool = torch.rand(1, 2, 6, 6), torch.nn.AdaptiveAvgPool2d(4)
        assert torch.allclose(pool(x.cuda()).cpu(), pool(x), rtol=1e-6)
    """
    stand_in(code, STAND_IN_CHIP="Ascend910A")


def test_a_kernel_that_is_missing_or_refuses_falls_back_with_one_notice(stand_in):
    code = """
        import torch, torch_dipu
        from tests.vendors.ascend.controls import fail_next
        x = torch.arange(3.0)
        for _ in range(3):
            assert torch.equal(x.cuda().exp().cpu(), x.exp())
            assert torch.equal(x.cuda().cos().cpu(), x.cos())
            assert x.short().cuda().relu().tolist() == [0, 1, 2]
            fail_next("aclnnCumsumGetWorkspaceSize", 561003)
            assert torch.equal(x.cuda().cumsum(0).cpu(), x.cumsum(0))
            assert x.cuda().neg().tolist() == [0, -1, -2]
    """
    lines = stand_in(code, without=["aclnnExp", "aclnnCosGetWorkspaceSize"]).stderr.splitlines()
    noticed = [line.split()[1] for line in lines if "falls back" in line]
    assert noticed == ["aten::exp", "aten::cos", "aten::relu", "aten::cumsum"]


@pytest.mark.parametrize("chip", ["Ascend910B", "Ascend310P3"])
def test_older_chips_decompose_attention_and_never_round_products_to_float16(stand_in, chip):
    code = """
        import torch, torch_dipu
        from tests.vendors.ascend.controls import calls
        torch.backends.cuda.matmul.allow_tf32 = True
        x = torch.randn(1, 2, 5, 8)
        attend = lambda x: torch.nn.functional.scaled_dot_product_attention(x, x, x)
        assert torch.allclose(attend(x.cuda()).cpu(), attend(x), atol=1e-5)
        assert calls()["aclnnSoftmax"] and not calls()["aclnnFlashAttentionScore"]
        assert not calls()["aclnnBatchMatMul"]
        assert torch.equal(x.cuda().topk(2).values.cpu(), x.topk(2).values)
        print(calls()["aclnnTopk"])
    """
    assert int(stand_in(code, STAND_IN_CHIP=chip).stdout) == (chip != "Ascend910B")


@pytest.mark.parametrize(
    ("without", "converter"),
    [
        ([], "aclnnNpuFormatCast"),
        (["aclnnNpuFormatCast*"], "aclopCompileAndExecute"),
        (["aclnnNpuFormatCast*", "libacl_op_compiler.so"], "the host"),
    ],
)
def test_tiles_are_converted_by_cann_where_it_can(stand_in, without, converter):
    run_checks(stand_in, "format", without=without, CONVERTER=converter)


def test_a_package_for_another_chip_falls_back_with_canns_words(stand_in):
    code = """
        import torch, torch_dipu
        import torch.nn.functional as F
        def work(x):
            x = F.rms_norm(F.scaled_dot_product_attention(x, x, x), [8], x[0, 0, 0]).triu()
            return torch._foreach_exp([x + torch.zeros_like(x)])[0]
        x = torch.randn(1, 2, 5, 8)
        for _ in range(2):
            assert torch.allclose(work(x.cuda()).cpu(), work(x), atol=1e-4)
    """
    notices = stand_in(code, STAND_IN_BINARIES=0).stderr
    answers = {"TriuGetWorkspaceSize": 561103, "RmsNormGetWorkspaceSize": 561003}
    for call, result in (answers | {"FlashAttentionScore": 561000}).items():
        assert notices.count(f"aclnn{call} returned {result} (EZ9999") == 1
    assert "has no binary" in notices
    assert "CANN" not in stand_in(code, STAND_IN_BINARIES=0, DIPU_ON_FALLBACK="SILENT").stderr


@pytest.mark.parametrize("chip", ["Ascend910A", "Ascend310P3"])
def test_older_chips_pool_on_the_device(stand_in, chip):
    run_checks(stand_in, "pooling", STAND_IN_CHIP=chip, STAND_IN_DELAY_US=0)
