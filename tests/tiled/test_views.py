"""The format hook refuses every view that changes a tiled tensor's geometry."""

import copy
import re

import pytest
import torch

from tests.support.set_ups import (
    SIM,
    under,
)
from tests.tiled.support import DEVICE, format_of, in_both_modes, sample
from torch_dipu._conform.tiles import TILES

pytestmark = under(SIM)

# The op that the error must name, and a way to reach it.
VIEWS = [
    ("transpose", lambda x: x.transpose(0, 1)),
    ("permute", lambda x: x.permute(*reversed(range(x.dim())))),
    ("mT", lambda x: x.mT),
    ("movedim", lambda x: x.movedim(0, 1)),
    ("select", lambda x: x[0]),
    ("select", lambda x: x.__setitem__(0, 1.0)),
    ("slice", lambda x: x[:, 1:]),
    ("narrow", lambda x: x.narrow(1, 0, 2)),
    ("view", lambda x: x.view(-1)),
    ("view", lambda x: x.view(torch.int32)),
    ("_unsafe_view", lambda x: torch.ops.aten._unsafe_view(x, [-1])),
    ("reshape", lambda x: x.reshape(3, -1)),
    ("flatten", lambda x: x.flatten(1)),
    ("unflatten", lambda x: x.unflatten(1, (2, 9))),
    ("unsqueeze", lambda x: x[None]),
    ("expand", lambda x: x.expand(2, *x.shape)),
    ("as_strided", lambda x: x.as_strided((2,), (1,))),
    ("as_strided", lambda x: x.as_strided(x.shape, [0] * x.dim())),
    ("diagonal", lambda x: x.diagonal()),
    ("unfold", lambda x: x.unfold(1, 2, 2)),
    ("split", lambda x: x.split(1)),
    ("chunk", lambda x: x.chunk(2, 1)),
    ("unsafe_chunk", lambda x: x.unsafe_chunk(2, 1)),
    ("unbind", lambda x: list(x)),
    ("_neg_view", torch._neg_view),
    ("transpose_", lambda x: x.transpose_(0, 1)),
    ("unsqueeze_", lambda x: x.unsqueeze_(0)),
    ("as_strided_", lambda x: x.as_strided_((2,), (1,))),
    ("resize_", lambda x: x.resize_(2)),
    ("add", lambda x: torch.add(x.new_ones(2), 1, out=x)),
    ("set_", lambda x: x.new_empty(0).set_(x.untyped_storage(), 1, (2,), (1,))),
    ("set_", lambda x: x.set_(x.untyped_storage(), 1, (2,), (1,))),
]


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize("name", TILES)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_view_names_the_op_the_format_and_the_way_back_and_harms_nothing(name, mode):
    with mode():
        values, tiled = sample(name)
        for op, view in VIEWS:
            message = rf"aten::{op}\b.* do not support {name}:.*native_memory_format_cast.*ND"
            with pytest.raises(RuntimeError, match=message):
                view(tiled)
        assert format_of(tiled) == name and torch.equal(tiled.cpu(), values)


def assigned_as_data(tiled):
    parameter = torch.nn.Parameter(torch.empty(1, device=DEVICE))
    parameter.data = tiled
    return parameter


ALIASES = {
    "detach": lambda x: x.detach(),
    "data": lambda x: x.data,
    "ellipsis": lambda x: x[...],
    "whole slice": lambda x: x[:],
    "view_as": lambda x: x.view_as(x),
    "reshape": lambda x: x.reshape(x.shape),
    "expand": lambda x: x.expand(x.shape),
    "contiguous": lambda x: x.contiguous(),
    "to": lambda x: x.to(DEVICE, torch.float32),
    "parameter": torch.nn.Parameter,
    "assigned data": assigned_as_data,
    "set_ tensor": lambda x: x.new_empty(0).set_(x),
    "set_ storage": lambda x: x.new_empty(0).set_(x.untyped_storage(), 0, x.shape, x.stride()),
    "shallow copy": copy.copy,
}


@in_both_modes
@pytest.mark.parametrize("way", ALIASES)
def test_alias_shares_the_memory_and_the_hook(way):
    values, tiled = sample()
    alias = ALIASES[way](tiled)
    tiled.add_(1)
    assert format_of(alias) == "FRACTAL_NZ" and torch.equal(alias.cpu(), values + 1)
    with pytest.raises(RuntimeError, match="FRACTAL_NZ"):
        alias[0]


def test_a_tensor_that_is_given_ordinary_memory_is_ordinary():
    plain = torch.ones(2, 3, device=DEVICE)
    one, other = sample()[1], sample()[1]
    one.data = plain
    other.set_(plain)
    assert [(format_of(each), each.t().shape) for each in (one, other)] == [("ND", (3, 2))] * 2


def test_torchscript_meets_the_hook():
    unit = torch.jit.CompilationUnit("def first(x):\n    return x[0]\n")
    with pytest.raises(RuntimeError, match=r"aten::select.* FRACTAL_NZ"):
        unit.first(sample()[1])


@in_both_modes
def test_no_op_in_the_dispatcher_returns_a_reshaped_alias():
    """Tries each op that takes a tensor, and at most two dimensions, and says it returns a view."""
    values, tiled = sample()
    refused = 0
    for schema in torch._C._jit_get_all_schemas():
        found = re.fullmatch(
            r"aten::(\w+)\.?(\w*)\(Tensor\(a[^!)]*\) self(.*)\) -> .*", str(schema)
        )
        if not found or not torch._C._dispatch_has_kernel(
            f"aten::{found[1]}.{found[2]}".strip(".")
        ):
            continue
        required = [each for each in schema.arguments[1:] if not each.has_default_value()]
        if any(str(each.type) != "int" for each in required):
            continue
        op = getattr(getattr(torch.ops.aten, found[1]), found[2] or "default")
        try:
            result = op(tiled, *range(len(required)))
        except (RuntimeError, IndexError) as error:
            refused += "do not support FRACTAL_NZ" in str(error)
            continue
        for each in result if isinstance(result, list) else [result]:
            if torch._C._is_alias_of(each, tiled):
                assert torch.equal(each.cpu(), values), schema
    assert refused >= 15


def test_the_tiles_are_not_handed_out_as_if_they_were_strided():
    tiled = sample()[1]
    for export in (torch.to_dlpack, torch.Tensor.__dlpack__, lambda x: x.__cuda_array_interface__):
        with pytest.raises(BufferError, match="Cast it back"):
            export(tiled)
    with pytest.raises(RuntimeError, match="cannot be indexed"):
        tiled.untyped_storage()[:8]
    with pytest.raises(RuntimeError, match="resiz"):
        tiled.untyped_storage().resize_(0)
