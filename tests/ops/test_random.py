"""Every random op draws from the device's generator, and only from that."""

import contextlib
import warnings

import pytest
import torch

import torch_dipu  # noqa: F401
from torch_dipu._conform.trees import tensors_of

# Arguments are made up from the schema: by name where that matters, else by type.
BY_NAME = {"low": 0, "from": 0, "high": 9, "to": 9, "lower": 0.1, "mode": 0}
BY_TYPE = {"int": 4, "float": 0.5, "bool": True, "number": 0.5, "List[int]": [4, 4]}

OUT_DTYPES = {
    ("aten::_fused_dropout", "out1"): torch.uint8,
    ("aten::native_dropout", "out1"): torch.bool,
    ("aten::multinomial", "out"): torch.int64,
}

# PyTorch tags the parts of attention and RNNs as random for their dropout. See the second test.
LAYERS = ("attention", "_sdp_", "mem_eff", "softmax", "rnn", "lstm", "gru", "cudnn", "miopen")


def seeded_ops():
    for name in sorted(torch._C._dispatch_get_all_op_names()):
        if name.startswith("aten::") and not any(part in name for part in LAYERS):
            packet, _, overload = name.removeprefix("aten::").partition(".")
            with contextlib.suppress(AttributeError):  # A few have kernels and no schema.
                op = getattr(getattr(torch.ops.aten, packet), overload or "default")
                if torch.Tag.nondeterministic_seeded in op.tags:
                    yield op


def arguments_for(op):
    arguments = {}
    for argument in op._schema.arguments:
        name, kind = argument.name, str(argument.type)
        if kind == "Tensor" and name in BY_NAME:
            arguments[name] = torch.tensor(BY_NAME[name])
        elif kind == "Tensor":
            dtype = OUT_DTYPES.get((op._schema.name, name))
            arguments[name] = torch.full((4, 4), 0.5, dtype=dtype, device="cuda")
        elif name == "device":
            arguments[name] = "cuda"
        elif name in ("train", "training"):
            arguments[name] = True
        elif not argument.has_default_value():
            arguments[name] = BY_NAME.get(name, BY_TYPE.get(kind))
    return arguments


def assert_draws_only_on_the_device(draw):
    cpu_state = torch.get_rng_state()
    results = []
    for _ in range(2):
        torch.cuda.manual_seed(5)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # `out` may be resized.
            results.append(tensors_of(draw()))
        assert torch.cuda.default_generators[0].get_offset() > 0
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), cpu_state)


@pytest.mark.parametrize("op", list(seeded_ops()), ids=str)
def test_a_random_op(op):
    assert_draws_only_on_the_device(lambda: op(**arguments_for(op)))


@pytest.mark.parametrize(
    "build",
    [
        lambda: torch.nn.RNN(4, 4, 2, dropout=0.5),
        lambda: torch.nn.LSTM(4, 4, 2, dropout=0.5),
        lambda: torch.nn.GRU(4, 4, 2, dropout=0.5),
        lambda: torch.nn.TransformerEncoderLayer(4, 2, 8, dropout=0.5),
    ],
)
def test_dropout_inside_a_layer(build):
    layer, tokens = build().cuda(), torch.ones(3, 2, 4, device="cuda")
    assert_draws_only_on_the_device(lambda: layer(tokens))
