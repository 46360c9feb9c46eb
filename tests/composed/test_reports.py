"""Whatever shows fallbacks tells composed ops from them."""

import json
import re

import pytest
import torch

import op_tools
import torch_dipu
from tests.composed.support import BASIC
from tests.support.processes import dipu
from tests.support.set_ups import under
from torch_dipu._cli.routes import add_samples, route_lines, routes_named

WITHOUT_UNARY = BASIC.but(BASIC_LACKS="unary", DIPU_ON_FALLBACK="SILENT")


def ones():
    return torch.ones(3, 4).cuda()


def sample_of(name):
    rows = routes_named(name)
    add_samples(rows)
    (row,) = (each for each in rows if each["tensors"] == "dense")
    return row["steps"][0]["sample"], "\n".join(route_lines(rows))


@under(WITHOUT_UNARY)
def test_report_ranks_composed_ops_by_the_launches_that_a_kernel_would_save():
    x = ones()
    with torch_dipu.record_fallbacks() as report:
        x * x, x.exp()
        for _ in range(3):
            x.add(x, alpha=5)
    assert list(report) == ["aten::exp"]
    assert list(report.composed.items()) == [
        ("aten::add.Tensor", (3, 6)),
        ("aten::mul.Tensor", (1, 1)),
    ]
    fallen, _, composed = str(report).partition("composed on the device")
    assert "aten::exp" in fallen and "aten::add" not in fallen
    assert re.search(r"aten::add.Tensor +3 +6 +3$", composed)


@under(WITHOUT_UNARY)
def test_profiler_names_the_op_that_a_kernel_is_part_of():
    x = ones()
    with torch.profiler.profile() as profiler:
        x.add(x, alpha=5), x.exp()
    names = [each.name for each in profiler.events() if each.device_type.name != "CPU"]
    assert [re.sub("dipu::", "", name) for name in names] == [
        *["basic kernel: binary, composing add.Tensor"] * 2,
        "CPU fallback: exp",
    ]


@under(WITHOUT_UNARY)
def test_observe_says_what_was_composed_and_what_fell_back(capsys, tmp_path):
    x = ones()
    with op_tools.OpObserve(output_dir=tmp_path):
        x.add(x, alpha=5), x.exp(), x.t()
    assert re.findall("^(?:composed|fell back).*", capsys.readouterr().out, re.MULTILINE) == [
        "composed on the device: aten::add.Tensor (launches: 2)",
        "fell back to the CPU: aten::exp",
    ]


@under(WITHOUT_UNARY.but("compared", DIPU_DUMP_OP_ARGS=1, DIPU_AUTOCOMPARE_OPS_LIST=".*"))
def test_dump_names_the_whole_op_and_autocompare_judges_it(capfd):
    x = ones()
    x.add(x, alpha=5)
    out, err = capfd.readouterr()
    assert err.count("kernel dipu::binary on device 0, stream 0, composing aten::add.Tensor") == 2
    verdicts = [
        f"autocompare:\tadd.Tensor {each}: allclose" for each in ("result", "self", "other")
    ]
    assert out.splitlines() == verdicts


@under(WITHOUT_UNARY)
@pytest.mark.parametrize("name", ["mul.Tensor", "mul_.Tensor", "mul.out"])
def test_info_shows_the_parts_of_each_form(name):
    sample, text = sample_of(name)
    assert sample["parts"] == sample["kernels"] == ["dipu::binary"]
    assert "sample: aten::mul.Tensor(float32[2, 3], float32[2, 3])\n       parts: dipu::b" in text


@under(WITHOUT_UNARY)
def test_info_names_the_part_that_an_op_lacks():
    sample, text = sample_of("exp.default")
    assert sample["parts"] == [] and "dipu::unary" in sample["refusal"]
    assert f"falls back: {sample['refusal']}" in text


@pytest.mark.slow
def test_info_finds_a_sample_of_a_gradient_even_where_fallbacks_are_errors():
    name = "_softmax_backward_data.default"
    run = dipu("info", "--op", name, "--json", **BASIC.variables(DIPU_ON_FALLBACK="ERROR"))
    (row,) = (each for each in json.loads(run.stdout)["routes"] if each["tensors"] == "dense")
    sample = row["steps"][0]["sample"]
    assert any(part.startswith("aten::sum") for part in sample["parts"])
    assert {"dipu::binary", "dipu::reduce"} <= set(sample["kernels"])
