"""The two op lists that steer a vendor's kernels."""

import ast

import pytest
import torch

import torch_dipu
from tests.support.processes import forked_code
from tests.support.set_ups import (
    HOST,
    on_vendor,
)

FORCE, COMPARE = "DIPU_FORCE_FALLBACK_OPS_LIST", "DIPU_AUTOCOMPARE_OPS_LIST"
FORCE_FILE = ".dipu_force_fallback_op_list.config"


def forced_by(listed):
    def program():
        x = torch.ones(2, 2).cuda()
        calls = {
            "add": lambda: x + x,
            "add_": lambda: x.add_(x),
            "mul": lambda: x * x,
            "sum": lambda: x.sum(0),
            "softmax": lambda: x.softmax(0),
            "foreach": lambda: torch._foreach_neg_([x]),
        }
        kinds = {name: torch_dipu._C.launches_of(call)[0]["kind"] for name, call in calls.items()}
        print([name for name, kind in kinds.items() if kind == "fallback"])

    return ast.literal_eval(HOST.call(program, **{FORCE: listed}).stdout)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("listed", "forced"),
    [
        ("", []),
        ("add.Tensor", ["add", "add_"]),
        ("add.out", ["add", "add_"]),
        ("add_.Tensor", ["add_"]),
        ("ad,ul.Tensor", []),
        (" 'aten::MUL.tensor' ,\n\n sum\\..*,", ["mul", "sum"]),
        ("softmax.int,_foreach_.*", ["softmax", "foreach"]),
        ("_foreach_neg", ["foreach"]),
        (".*", ["add", "add_", "mul", "sum", "softmax", "foreach"]),
        ("(.*)*(.*)*x{2}", []),
    ],
)
def test_listed_ops_take_the_fallback(listed, forced):
    assert forced_by(listed) == forced


def test_file_adds_to_the_variable(tmp_path):
    (tmp_path / FORCE_FILE).write_bytes(b"\xef\xbb\xbfmul.Tensor\r\n\r\n  _softmax \r\n")
    assert forced_by("add_.Tensor") == ["add_", "mul", "softmax"]


def test_name_without_its_overload_is_pointed_out():
    result = forked_code("import torch_dipu", **{FORCE: "mul"})
    assert "has `mul`, which does not match the kernel `mul.Tensor`" in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"add.Tensor\nmul(\n", "the entry `mul(`, which is no regular expression"),
        (b"add.Tensor mul.Tensor", "Put commas between ops"),
        ("add.Tensor".encode("utf-16"), "save a file as UTF-8"),
        (b'\xef"\xbb\xbfneg', "a character that no op's name has"),
        (b"(" * 5000, "over 512 bytes"),
        (b"neg\n" * 100_000, "longer than 64"),
        (b"(a{99}){99}\n" * 5000, "too costly to match"),
        (b"a{18446744073709551617}", "too costly to match"),
        (b"(?=.*" * 20 + b"x" + b")" * 20, "too costly to match"),
    ],
    ids=[
        "syntax",
        "spaces",
        "utf-16",
        "split mark",
        "long entry",
        "long list",
        "counts",
        "wrap",
        "lookaheads",
    ],
)
def test_bad_list_is_refused_with_its_source(content, message, tmp_path):
    (tmp_path / FORCE_FILE).write_bytes(content)
    error = forked_code("import torch_dipu", check=False).stderr.splitlines()[-1]
    assert error.startswith(f"ValueError: ./{FORCE_FILE}")
    assert message in error


def verdicts(program, set_up=HOST, **variables):
    lines = set_up.call(program, **variables).stdout.splitlines()
    return [line.removeprefix("autocompare:\t") for line in lines]


def test_autocompare_finds_a_wrong_kernel():
    def program():
        x = torch.ones(4).cuda()
        x - x, x.sub_(x.flip(0)), x[:2].uniform_()

    vendor = on_vendor("kernels")
    options = {COMPARE: "sub.out,uniform_", "TEST_KERNELS_WRONG": 1}
    wrong = "not_close, max error 0.5, mean error 0.25"
    assert verdicts(program, vendor, **options) == [
        f"sub.Tensor result: {wrong}",
        "sub.Tensor self: allclose",
        "sub.Tensor other: allclose",
        f"sub_.Tensor result: {wrong}",
        f"sub_.Tensor self: {wrong}",
        "sub_.Tensor other: allclose",
    ]
    assert verdicts(program, vendor, **options, **{FORCE: "sub.Tensor"}) == []


def test_autocompare_passes_right_kernels_and_changes_nothing(tmp_path):
    (tmp_path / ".specified_autocompare_op_list.config").write_text(".*\n")

    def program():
        x = torch.tensor([1.0, torch.nan]).cuda()
        torch._foreach_mul_([x], 2), torch.var_mean(x), torch.neg(x, out=x)
        assert x[0] == -2

    assert verdicts(program) == [
        "_foreach_mul_.Scalar self[0]: allclose",
        "var_mean.correction result0: allclose",
        "var_mean.correction result1: allclose",
        "var_mean.correction self: allclose",
        "neg.out result: allclose",
        "neg.out self: allclose",
        "neg.out out: allclose",
    ]
