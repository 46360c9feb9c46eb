"""Whole models, on a healthy device."""

import functools

import pytest
import torch

import op_tools
import torch_dipu
from tests.op_tools.support import TOOLS, found, gpt2, resnet, train
from tests.support.set_ups import SIM, under

WATCHERS = [kind for kind in TOOLS if kind not in (op_tools.OpDtypeCast, op_tools.OpFallback)]


@pytest.mark.slow
@pytest.mark.parametrize("model", [gpt2, resnet])
def test_watching_changes_no_bit_of_the_weights_and_reports_nothing(model):
    expected = train(model)
    for kinds in [*([kind] for kind in WATCHERS), WATCHERS]:
        limit = {"max_capture_calls": 2}
        tools = [kind(quiet=True, **limit) for kind in kinds]
        op_tools.reset()
        torch.testing.assert_close(train(model, *tools), expected, rtol=0, atol=0)
        for tool in tools:
            assert tool.results.calls > 20
            assert not found(tool)
            assert not any(op.unchecked for op in tool.results.ops)


@pytest.mark.slow
@pytest.mark.parametrize("model", [gpt2, resnet])
@pytest.mark.parametrize("kind", [op_tools.OpFallback, op_tools.OpDtypeCast])
def test_cpu_offload_and_cast_change_the_weights_by_rounding_alone(model, kind):
    torch.testing.assert_close(train(model, kind(quiet=True)), train(model))


@pytest.mark.parametrize("variant", [{"foreach": False}, {"foreach": True}, {"fused": True}])
@pytest.mark.parametrize("kind", [op_tools.OpFallback, op_tools.OpAutoCompare])
def test_optimizer_steps_survive(variant, kind):
    def model():
        layer = torch.nn.Linear(4, 4).cuda()
        return layer, lambda: layer(layer.weight).square().sum()

    tool, adam = kind(quiet=True), functools.partial(torch.optim.AdamW, lr=0.1, **variant)
    actual = train(model, tool, make_optimizer=adam)
    torch.testing.assert_close(actual, train(model, make_optimizer=adam))
    assert not found(tool)


@under(SIM)
def test_tools_work_on_a_discrete_device_with_side_streams_and_tiled_weights():
    def model():
        layers = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.BatchNorm1d(16)).cuda()
        tiled = torch_dipu.native_memory_format_cast(
            torch.randn(16, 16).cuda(), torch_dipu.NativeMemoryFormat.FRACTAL_NZ
        )
        return layers, lambda: (layers(tiled) @ tiled).tanh().mean()

    with torch.cuda.stream(torch.cuda.Stream()):
        expected = train(model)
        for kind in TOOLS:
            torch.testing.assert_close(train(model, kind()), expected)
    assert op_tools.exit_status() == 0
    assert not any(op.unchecked for op in op_tools.results()["autocompare"].ops)
