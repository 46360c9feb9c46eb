"""The modules that ditorch has beside its tools."""

import csv
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import op_tools
from ditorch import utils as ditorch_utils
from op_tools import process_monitor, run_op_from_data, utils
from op_tools.op_runner import OpRunner
from op_tools.pretty_print import dict_data_list_to_table, packect_data_to_dict_list
from op_tools.save_op_args import save_op_args, serialize_args_to_dict
from tests.op_tools.support import RESULTS, csv_rows, values

CUDA = torch.device("cuda:0")


def test_tilde_is_the_home_folder_in_every_path(monkeypatch, tmp_path, capsys):
    home = tmp_path / "home"
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("OP_TOOLS_OUTPUT_DIR", ' "~/variable" ')
    x = values(2)
    for options in ({}, {"output_dir": "~/text"}, {"output_dir": Path("~/path")}):
        with op_tools.OpCapture(**options):
            torch.neg(x)
    save_op_args("torch.abs", "by hand/input", x)
    op_tools.write_report("~/report.html")
    assert sorted(os.listdir(home)) == ["path", "report.html", "text", "variable"]
    monkeypatch.setattr(sys, "argv", ["replay", "~", "--run_times", "1"])
    assert run_op_from_data.main() == 0
    assert "Captures: 4." in capsys.readouterr().out
    assert os.listdir() == ["home"]


def test_nests_are_searched_and_moved():
    x = values(2, requires_grad=True)
    assert list(utils.traverse_container({"a": [1, (range(2), "bc")]})) == ["a", 1, 0, 1, "bc"]
    assert utils.is_cpu_op(x.cpu(), "mean", device="cpu") == (True, torch.device("cpu"))
    assert utils.is_cpu_op([x]) == utils.is_cpu_op(other=x) == (False, CUDA)
    assert utils.is_cpu_op(device=0) == utils.is_cpu_op("cuda:0") == (False, CUDA)
    casts = {torch.float32: torch.float64}
    (moved, word, other), *_ = utils.to_device("cpu", [(x, "cuda", "mean")], True, casts)
    assert moved.is_cpu and moved.is_leaf and moved.requires_grad and moved.dtype == torch.float64
    assert (word, other) == ("cpu", "mean")
    assert utils.is_inf_or_nan((x, [x / 0, math.nan, 1])) == (False, [True, True, False])
    features = utils.compute_tensor_features(torch.tensor([3, -4]).cuda())
    assert list(features.values()) == pytest.approx([False, -4, 3, -0.5, 24.5**0.5, 5])


@pytest.mark.parametrize(
    ("question", "yes", "no"),
    [
        (utils.is_inplace_op, "torch.Tensor.mul_", "torch.Tensor.mul"),
        (utils.is_inplace_op, "torch.Tensor.__setitem__", "torch.no_such_op"),
        (utils.is_view_op, "torch.Tensor.permute", "torch.Tensor.clone"),
        (utils.is_view_op, "torch.Tensor.T", "os.getcwd"),
        (utils.is_random_number_gen_op, "torch.randn", "torch.ones"),
        (utils.is_random_number_gen_op, "torch.nn.init.normal_", "torch.nn.init.constant_"),
        (utils.is_dtype_cast_op, "torch.Tensor.half", "torch.Tensor.to"),
        (lambda name: utils.is_opname_match(name, "a, torch.(add|sub)"), "torch.add", "torch.addr"),
    ],
)
def test_ops_are_told_apart_by_name(question, yes, no):
    assert (question(yes), question(no)) == (True, False)


def test_options_and_locations(monkeypatch):
    monkeypatch.setenv("MM_AUTOCOMPARE_ERROR_TOLERANCE_FLOAT32", "2,3")
    assert utils.get_error_tolerance(torch.float32, "torch.mm") == (2, 3)
    assert utils.get_error_tolerance(torch.float32, "torch.add") == (1e-5, 1e-5)
    assert utils.get_function_from_string(" torch.Tensor.add") is torch.Tensor.add
    assert utils.get_dtype_cast_dict_form_str("torch.half -> torch.float") == {
        torch.float16: torch.float32
    }
    utils.set_option_if_empty("MM_AUTOCOMPARE_ERROR_TOLERANCE_FLOAT32", "4,5")
    assert utils.get_option("MM_AUTOCOMPARE_ERROR_TOLERANCE_FLOAT32") == "2,3"
    assert utils.get_option("OP_NOT_SET", 1) == 1
    here = utils.current_location()
    assert here.startswith(__file__) and here.endswith("here = utils.current_location()")


def test_comparison_gives_the_worst_of_its_leaves():
    x = torch.tensor([1.0, 2.0]).cuda()
    result = utils.compare_result("op", [x, x, "a"], [x.cpu().double(), -x, "a"])
    assert [row["allclose"] for row in result["result_list"]] == [True, False, True]
    figures = [result[key] for key in ("max_abs_diff", "max_relative_diff", "cos_similarity")]
    assert not result["allclose"] and figures == pytest.approx([4, 2, -1])
    assert utils.compare_result("op", [x, 1], [x, 2], ignore_index=1)["allclose"]
    large = torch.tensor(2**60)
    for pair in ((x, x[:1]), ([1], [1, 1]), (1, 1.0), (1.0, math.inf), (large, large + 1)):
        assert not utils.compare_result("op", *pair)["allclose"]


def test_arguments_become_rows_of_a_table():
    x = values(2, 3)
    rows = packect_data_to_dict_list("op", serialize_args_to_dict([x, x.t()], 0.5, out=x, dim=1))
    table = list(csv.DictReader(dict_data_list_to_table(rows).get_csv_string().splitlines()))
    assert [(row["name"], row["stride"], row["value"]) for row in table] == [
        ("op [0][0]", "(3, 1)", ""),
        ("op [0][1]", "(1, 3)", ""),
        ("op[1]", "", "0.5"),
        ("op out", "(3, 1)", ""),
        ("op dim", "", "1"),
    ]


def test_arguments_saved_by_hand_replay_and_stay_in_the_output_directory():
    x = values(2)
    save_op_args("torch.add", "../../../../up/input", x, x, alpha=2)
    (path,) = (RESULTS / "op_capture_results" / "torch.add").rglob("input.pth")
    torch.testing.assert_close(OpRunner(path.parent).run_forward(), 3 * x)


def test_function_in_float32_writes_back_to_its_arguments():
    @ditorch_utils.is_to_fp32_tensor(True)
    def scale(first, factor, others):
        for tensor in (first, *others["rest"]):
            ditorch_utils.div_inp(tensor.mul_(factor), 2 * factor)  # It would overflow in 16 bits.

    parameter = torch.nn.Parameter(torch.full((2,), 4.0).half().cuda())
    other = torch.full((2,), 6.0).half()
    with torch.no_grad():
        scale(parameter, 1e5, others={"rest": [other]})
    assert (parameter.tolist(), other.tolist(), other.dtype) == ([2, 2], [3, 3], torch.float16)
    assert ditorch_utils.tensor_op_inp(parameter, "add_", 1).tolist() == [3, 3]
    with pytest.raises(ValueError, match="in place"):
        ditorch_utils.tensor_op_inp(other, "add", 1)
    with pytest.raises(ValueError, match="same lengths"):
        ditorch_utils.copy_inp_advanced([other], [other, other])


@pytest.mark.parametrize(
    ("program", "line", "usage"),
    [
        ("npu-smi", "| 3  0  | {pid}  | python  | 512  |", "Aicore Usage Rate(%)"),
        ("cnmon", "|  3  /  {pid}  python  512 MiB |", "MLU Average"),
    ],
)
def test_monitor_logs_each_sample_at_once_until_the_process_ends(program, line, usage, monkeypatch):
    """The vendor's command is a stand-in, which lists the process from the second sample on."""
    Path(program).write_text(
        f'#!/bin/sh\n[ $# -lt 2 ] && exec /bin/cat listing\necho "{usage} : 40"'
    )
    Path(program).chmod(0o755)
    Path("listing").touch()
    samples = []

    def between_samples(_):
        samples.append(csv_rows("process_monitor_result") if samples else [])
        if len(samples) == 2:
            Path("listing").write_text(line.format(pid=watched.pid))
        if len(samples) == 3:
            watched.communicate()

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as watched:
        monkeypatch.setenv("PATH", os.getcwd())
        monkeypatch.setattr(process_monitor, "sleep", between_samples)
        monkeypatch.setattr(sys, "argv", ["monitor", "--pid", str(watched.pid)])
        assert process_monitor.main() == 0
    assert [len(rows) for rows in samples] == [0, 1, 2]
    shown = [(row["device_cards"], row["device_memusage(MB)"], row[usage]) for row in samples[2]]
    assert shown == [("", "", ""), ("3", "512", "40")]
    assert 0 <= int(samples[2][0]["rss(MB)"]) < 50
