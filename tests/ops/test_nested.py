"""Nested tensors, which PyTorch's op database leaves out."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import torch_dipu  # noqa: F401
from tests.opinfo.checks import Call, Checker
from tests.support.set_ups import HOST, SIM, under
from torch_dipu._conform.trees import gradients

pytestmark = under(HOST, SIM)

OPS = {
    "arithmetic": lambda x, w: (x * x + x - x / 2).neg(),
    "in place": lambda x, w: x.clone().relu_(),
    "activations": lambda x, w: functional.gelu(functional.silu(x)),
    "linear": lambda x, w: functional.linear(x, w, w[0]),
    "layer norm": lambda x, w: functional.layer_norm(x, (4,), w[0], w[1]),
    "softmax": lambda x, w: x.softmax(-1),
    "sum": lambda x, w: x.detach().sum(-1, keepdim=True),
    "matmul": lambda x, w: (x * 2).transpose(1, 2) @ (x * 3),
    "views": lambda x, w: x.unsqueeze(2).transpose(2, 3).contiguous(),
    "chunk": lambda x, w: x.detach().chunk(2, -1)[1].contiguous(),
    "select": lambda x, w: x[1],
    "cat": lambda x, w: torch.cat([x.detach(), x.detach()], -1),
    "masked fill": lambda x, w: x.masked_fill(x > 0, 1),
    "cast": lambda x, w: x.to(torch.float64),
    "like": lambda x, w: torch.ones_like(x) + torch.zeros_like(x),
    "padding": lambda x, w: torch.nested.to_padded_tensor(x, 1.5),
    "dropout": lambda x, w: functional.dropout(x, 0.5),
    "random": lambda x, w: torch.randn_like(x),
    "copy": lambda x, w: torch.empty_like(x).copy_(x.detach()),
    "round trip": lambda x, w: x.cpu().to(w.device),
}


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
@pytest.mark.parametrize("op", OPS)
def test_an_op_and_its_gradients_agree_with_the_cpu(op, layout):
    def run(parts, weight):
        output = OPS[op](torch.nested.as_nested_tensor(parts, layout=layout), weight)
        if output.is_nested:
            output = torch.nested.to_padded_tensor(output, 0.0)
        return output, gradients(output, (parts, weight))

    torch.manual_seed(0)
    *parts, weight = (torch.randn(length, 4, requires_grad=True) for length in (2, 5, 4))
    checker = Checker()
    assert checker.agree(op, 0, Call(run, (parts, weight), keeps_requires_grad=True))
    assert not checker.result.failures


def test_the_transformer_encoder_skips_padding_as_on_the_cpu():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2).eval()
    tokens = torch.randn(2, 5, 8)
    is_padding = torch.arange(5) >= torch.tensor([[3], [5]])
    with torch.no_grad():
        expected = encoder(tokens, src_key_padding_mask=is_padding)
        actual = copy.deepcopy(encoder).cuda()(tokens.cuda(), None, is_padding.cuda())
    torch.testing.assert_close(actual, expected.cuda())
    assert not actual[0, 3:].any()  # Only the nested path leaves zeros here.
