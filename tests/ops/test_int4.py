"""CUDA's packing of 4-bit weights, and the product with them."""

import itertools

import pytest
import torch

from tests.support.set_ups import HOST, SIM, slow, under


def packed_on_device(levels, inner_k_tiles):
    pairs = (levels[:, ::2] << 4 | levels[:, 1::2]).to(torch.uint8)
    return torch._convert_weight_to_int4pack(pairs.cuda(), inner_k_tiles)


def problem(rows, columns, group):
    torch.manual_seed(0)
    levels = torch.randint(16, (rows, columns))
    factors = torch.randn(columns // group, rows, 2).bfloat16()
    scales, zeros = factors.double().repeat_interleave(group, 0).unbind(-1)
    x = torch.randn(3, columns).bfloat16()
    return x, levels, factors, x.double() @ ((levels.T - 8) * scales + zeros)


@pytest.mark.parametrize("inner_k_tiles", [2, 4, 8])
def test_layout_is_that_of_the_tensor_cores(inner_k_tiles):
    """A lane of PTX's mma.m16n8k16 holds a row's columns 2L, 2L + 1, 2L + 8 and 2L + 9."""
    torch.manual_seed(0)
    levels = torch.randint(16, (13, 256))
    packed = packed_on_device(levels, inner_k_tiles)
    assert packed.shape == (2, 16 // inner_k_tiles, 32, inner_k_tiles // 2)
    assert packed.dtype == torch.int32 and packed.is_contiguous()
    padded, words = [*levels.tolist(), *[[0] * 256] * 3], packed.flatten().tolist()
    places = itertools.product(*map(range, packed.shape))
    for (tile, span, thread, word), bits in zip(places, words, strict=True):
        first = 16 * inner_k_tiles * span + 32 * word + 2 * (thread % 4)
        row = padded[8 * tile + thread // 4]
        expected = [row[first + offset] for offset in (0, 8, 16, 24, 1, 9, 17, 25)]
        assert [bits >> 4 * nibble & 15 for nibble in range(8)] == expected


@under(HOST, SIM)
@pytest.mark.parametrize(
    ("rows", "columns", "group", "inner_k_tiles"),
    [(8, 32, 32, 2), (24, 256, 64, 4), (16, 1024, 256, 8), slow(520, 8192, 128, 8)],
)
def test_product_agrees_with_float64(rows, columns, group, inner_k_tiles):
    x, levels, factors, expected = problem(rows, columns, group)
    packed = packed_on_device(levels, inner_k_tiles)
    with torch.autocast("cuda", torch.float16):
        result = torch._weight_int4pack_mm(x.cuda(), packed, group, factors.cuda())
    assert result.dtype == torch.bfloat16
    torch.testing.assert_close(result.cpu().double(), expected, rtol=2**-8, atol=1e-2)


def test_product_replays_in_a_graph():
    x, levels, factors, expected = problem(8, 64, 32)
    arguments = (torch.zeros_like(x).cuda(), packed_on_device(levels, 2), 32, factors.cuda())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = torch._weight_int4pack_mm(*arguments)
    arguments[0].copy_(x)
    graph.replay()
    torch.testing.assert_close(result.cpu().double(), expected, rtol=2**-8, atol=1e-3)


def test_bad_arguments_are_named():
    x, levels, factors, _ = problem(8, 64, 32)
    x, packed, factors = x.cuda(), packed_on_device(levels, 2), factors.cuda()
    calls = {
        "uint8 matrix": lambda: torch._convert_weight_to_int4pack(levels.int().cuda(), 2),
        "2, 4 or 8": lambda: packed_on_device(levels, 3),
        "multiple of": lambda: packed_on_device(levels, 8),
        "bfloat16 matrix": lambda: torch._weight_int4pack_mm(x.float(), packed, 32, factors),
        "for 32 columns": lambda: torch._weight_int4pack_mm(x[:, :32], packed, 32, factors),
        "qGroupSize": lambda: torch._weight_int4pack_mm(x, packed, 16, factors),
        r"\[1, 8, 2\]": lambda: torch._weight_int4pack_mm(x, packed, 64, factors),
    }
    for words, call in calls.items():
        with pytest.raises(RuntimeError, match=words):
            call()
