"""dipu::varlen_attention and dipu::paged_attention."""

import pytest
import torch

from tests.composed.support import BASIC
from tests.fused import attention_reference as reference
from tests.fused.attention_reference import assert_agrees, assert_near, draw, ends_of, exact
from tests.support.set_ups import HOST, SEPARATE, SIM, slow, under
from tests.vendors.ascend.set_ups import ASCEND

varlen = torch.ops.dipu.varlen_attention
everywhere = under(HOST, slow(SIM), slow(ASCEND), slow(BASIC))

LENGTHS = {
    "self": ([5, 9, 1, 9, 9, 4], [5, 9, 1, 9, 9, 4]),
    "cross": ([3, 0, 7, 4, 2], [8, 2, 3, 0, 2]),
    "equal": ([4, 4], [6, 6]),
}
OPTIONS = {
    "plain": {},
    "causal": {"window": (-1, 0)},
    "window": {"window": (2, 1)},
    "all": {"window": (3, -1), "softcap": 1.5, "slopes": True},
    "alibi": {"slopes": True},
}


def options_for(name, sequences, device):
    options = dict(OPTIONS[name])
    if "slopes" in options:
        shape = (sequences, 4) if name == "all" else (4,)
        options["slopes"] = draw(shape, device=device)[0].abs()
    window = options.get("window", (-1, -1))
    return options, (0.4, *window, options.get("softcap", 0.0), options.get("slopes"))


def check_varlen(queries, keys, name, dtype=torch.float32, device="cuda", value_width=8):
    options, arguments = options_for(name, len(queries), device)
    shapes = (sum(queries), 4, 8), (sum(keys), 2, 8), (sum(keys), 2, value_width)
    assert_agrees(
        lambda *inputs: varlen(*inputs, ends_of(queries), ends_of(keys), *arguments),
        lambda *inputs: reference.packed(*inputs, queries, keys, scale=0.4, **options),
        draw(*shapes, dtype=dtype, device=device),
    )


@everywhere
@pytest.mark.parametrize("lengths", LENGTHS)
def test_varlen_agrees_with_float64(lengths):
    for name in OPTIONS:
        check_varlen(*LENGTHS[lengths], name)
    check_varlen(*LENGTHS[lengths], "causal", torch.bfloat16)
    check_varlen(*LENGTHS[lengths], "window", torch.float16, value_width=4)


@pytest.mark.parametrize("name", OPTIONS)
def test_long_sequences_are_split_into_tiles_on_the_cpu(name):
    check_varlen([300, 3, 290, 5], [310, 4, 20, 5], name, torch.float64, "cpu")


@under(slow(SEPARATE))
def test_varlen_runs_on_the_device_type_dipu():
    check_varlen(*LENGTHS["cross"], "all", device="dipu")


@everywhere
@pytest.mark.parametrize("length", [1, 3])
def test_paged_agrees_with_float64(length):
    lengths = [9, 0, 4, 17, 2]
    q, k, v = draw((5, length, 4, 16), (32, 2, 16), (32, 2, 16), dtype=torch.float16)
    keys, table = reference.paged(k.split(lengths), 4)
    values, _ = reference.paged(v.split(lengths), 4)
    for name in OPTIONS:
        options, arguments = options_for(name, 5, "cuda")
        got = torch.ops.dipu.paged_attention(q, keys, values, table, lengths, *arguments)
        inputs = map(exact, (q.flatten(0, 1), k, v))
        wanted, _ = reference.packed(*inputs, [length] * 5, lengths, scale=0.4, **options)
        assert_near(got.flatten(0, 1), wanted)


@pytest.mark.slow
def test_meta_functions_and_gradients_are_registered_rightly():
    inputs = [each.requires_grad_() for each in draw((7, 4, 8), (9, 2, 8), (9, 2, 4))]
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    torch.library.opcheck(varlen, (*inputs, [3, 7], [4, 9], 0.5), test_utils=checks)


def test_autocast_narrows_the_inputs():
    q, k, v = draw((7, 4, 8), (9, 2, 8), (9, 2, 8))
    with torch.autocast("cuda", torch.bfloat16):
        output, logsumexp = varlen(q, k, v.half(), [3, 7], [4, 9], 0.5, -1, -1, 3.0)
    wanted = varlen(q.bfloat16(), k.bfloat16(), v.half().bfloat16(), [3, 7], [4, 9], 0.5, softcap=3)
    assert torch.equal(output, wanted[0]) and torch.equal(logsumexp, wanted[1])


@pytest.mark.parametrize(
    ("query_ends", "key_ends", "message"),
    [
        ([3, 8], [4, 9], "queries from place 3 to 8, but there are 7"),
        ([3, 7], [5, 4], "running totals cannot fall"),
        ([3, 7], [9], "2 sequences of queries, but 1 of keys"),
    ],
)
def test_bad_lengths_are_refused(query_ends, key_ends, message):
    with pytest.raises(RuntimeError, match=message):
        varlen(*draw((7, 4, 8), (9, 2, 8), (9, 2, 8)), query_ends, key_ends, 1.0)


def test_second_derivative_is_refused():
    q = draw((7, 4, 8))[0].requires_grad_()
    output = varlen(q, q, q, [7], [7], 1.0)[0]
    (gradient,) = torch.autograd.grad(output.sum(), q, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        gradient.sum().backward()
