"""Two runs of a model, compared layer by layer."""

from pathlib import Path

import pytest
import torch
from torch import nn

from module_tools import CompLayerAcc
from module_tools.cmp_accuracy import compare_accuracy
from module_tools.compare import compare_fwd_bwd
from tests.op_tools.support import Fault, gpt2, table_rows

aten = torch.ops.aten
EXPECTED, REAL = Path("dumps/rank0/expected"), Path("dumps/rank0/real")


def run(device, is_expected=False, is_fixed=False, in_place=True, prepare=None):
    torch.manual_seed(0)
    relu = nn.ReLU(inplace=in_place)
    model = nn.Sequential(nn.Linear(3, 4), relu, nn.Tanh(), nn.Linear(4, 2), relu).to(device)
    prepare(model) if prepare else CompLayerAcc(model, is_expected, is_fixed, "dumps").insert_hook()
    model(torch.randn(5, 3).to(device).requires_grad_()).square().sum().backward()
    return model


@pytest.mark.parametrize("is_fixed", [False, True])
def test_like_runs_agree_even_with_a_shared_layer_that_works_in_place(is_fixed, capsys):
    expected, real = run("cpu", is_expected=True), run("cuda", is_fixed=is_fixed)
    assert compare_accuracy("dumps") == {0: []}
    layers = [f"Sequential{end}" for end in (".0", ".1", ".2", ".3", ".1#2", "")]
    assert [row[1:] for row in table_rows(capsys.readouterr().out)[1:]] == [
        [layer, "allclose", "allclose"] for layer in layers
    ]
    torch.testing.assert_close(real[0].weight.grad.cpu(), expected[0].weight.grad)


def test_gradients_are_those_that_pytorchs_own_hooks_see():
    seen = {}

    def watch(model):
        for name, layer in model.named_children():
            # The shared layer's first call has the last backward.
            layer.register_full_backward_hook(lambda _, *both, n=name: seen.update({n: both}))

    run("cpu", in_place=False, prepare=watch)
    run("cuda")
    assert len(seen) == 4
    for name, both in seen.items():
        dump = torch.load(REAL / "backward" / f"Sequential.{name}.pt")
        torch.testing.assert_close((dump["grad_input"], dump["grad_output"]), both)


def test_fixed_inputs_keep_an_error_from_spreading_forwards(capsys):
    run("cpu", is_expected=True)
    for is_fixed, wrong in ((False, [".2", ".3", ".1#2", ""]), (True, [".2"])):
        with Fault(aten.tanh):
            run("cuda", is_fixed=is_fixed)
        assert "Sequential.2" in compare_accuracy("dumps")[0]
        rows = table_rows(capsys.readouterr().out)[1:]
        assert [row[1] for row in rows if row[2] != "allclose"] == [f"Sequential{w}" for w in wrong]
    folders = [side / phase for phase in ("forward", "backward") for side in (EXPECTED, REAL)]
    compare_fwd_bwd(*folders, 1e-3, 1e-3, 1e-3)
    header, row = table_rows(capsys.readouterr().out.split("output of Sequential.2")[1])[:2]
    figures = dict(zip(header, row, strict=True))
    assert [figures[k] for k in ("diff_norm_1", "out_of_tol_num")] == ["20", "20"]


def test_transformer_with_keywords_and_objects_among_its_values(monkeypatch, tmp_path):
    monkeypatch.setenv("RANK", "3")
    monkeypatch.setenv("HOME", str(tmp_path))
    for is_expected in (True, False):
        torch.manual_seed(0)
        model, loss = gpt2()
        CompLayerAcc(model, is_expected, not is_expected, "~/dumps").insert_hook()
        loss().backward()
    assert compare_accuracy("~/dumps") == {3: []}
    assert Path("dumps/rank3/real/backward/GPT2LMHeadModel.transformer.h.0.attn.pt").exists()


def test_misuse_and_dumps_that_hold_code_are_refused():
    with pytest.raises(FileNotFoundError, match="is_dump_benchmark=True"):
        run("cuda", is_fixed=True)
    with pytest.raises(ValueError, match="dump that without it first"):
        run("cuda", is_expected=True, is_fixed=True)
    run("cpu", is_expected=True), run("cuda")
    torch.save({"output": Path()}, REAL / "forward" / "Sequential.pt")
    with pytest.raises(ValueError, match="more than plain data"):
        compare_accuracy("dumps")
