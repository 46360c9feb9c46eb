"""xformers' ops against float64."""

import math

import pytest
import torch
import xformers.profiler
from xformers import ops
from xformers.ops import fmha
from xformers.ops.fmha import attn_bias as masks

from tests.fused import attention_reference as reference
from tests.fused.attention_reference import assert_agrees, assert_near, draw, exact
from tests.supplied.references import normalized
from tests.support.set_ups import HOST, SIM, slow, under
from tests.vendors.ascend.set_ups import ASCEND

everywhere = under(HOST, slow(SIM), slow(ASCEND))
QUERIES, KEYS = [2, 4, 3], [5, 4, 3]
PACKED, PADDED, GAPPY = [*range(12)], [*range(5), *range(6, 10), 12, 13, 14], [*range(1, 13)]
PAGED = [12, 13, 14, 0, 1, 3, 4, 5, 15, 6, 7, 8]
CAUSAL = {"window": (-1, 0)}


def all_masks():
    """Each with the places of its keys, or None if it has no sequences, and with its meaning."""
    blocks = masks.BlockDiagonalMask.from_seqlens(QUERIES, KEYS)
    padded = masks.BlockDiagonalPaddedKeysMask.from_seqlens(QUERIES, 6, KEYS)
    causal_padded = masks.BlockDiagonalCausalWithOffsetPaddedKeysMask.from_seqlens(QUERIES, 6, KEYS)
    local_padded = masks.BlockDiagonalCausalLocalAttentionPaddedKeysMask.from_seqlens_local
    gappy = masks.BlockDiagonalCausalWithOffsetGappyKeysMask.from_seqlens
    table = torch.tensor([[4, 0], [1, 5], [2, -1]], dtype=torch.int32, device="cuda")
    paged = causal_padded.make_paged(
        table, 3, masks.PagedBlockDiagonalCausalWithOffsetPaddedKeysMask
    )
    from_end = masks.LowerTriangularFromBottomRightMask()
    return [
        (masks.LowerTriangularMask(), None, CAUSAL | {"from_start": True}),
        (from_end, None, CAUSAL),
        (from_end.make_local_attention(3), None, {"window": (2, 0)}),
        (masks.LocalAttentionFromBottomRightMask(1, 2), None, {"window": (1, 2)}),
        (blocks, PACKED, {}),
        (blocks.make_causal().to("cpu"), PACKED, CAUSAL | {"from_start": True}),
        (blocks.make_causal_from_bottomright(), PACKED, CAUSAL),
        (blocks.make_local_attention(2), PACKED, {"window": (1, 0), "from_start": True}),
        (blocks.make_local_attention_from_bottomright(2), PACKED, {"window": (1, 0)}),
        (padded, PADDED, {}),
        (causal_padded, PADDED, CAUSAL),
        (padded.make_local_attention(1, 1), PADDED, {"window": (1, 1)}),
        (local_padded(QUERIES, 6, KEYS, 2), PADDED, {"window": (1, 0)}),
        (gappy(QUERIES, [1, 6, 10, 18], KEYS), GAPPY, CAUSAL),
        (paged, PAGED, CAUSAL),
    ]


@everywhere
def test_masks():
    for mask, places, meant in all_masks():
        keys = 12 if places is PACKED else 18
        inputs = draw((1, 9, 2, 8), (1, keys, 2, 8), (1, keys, 2, 8))

        def wanted(q, k, v, places=places, meant=meant):
            if places is None:
                return reference.batched(q, k, v, **meant)[0]
            return reference.packed(q[0], k[0, places], v[0, places], QUERIES, KEYS, **meant)[0][
                None
            ]

        def attend(*inputs, mask=mask):
            return ops.memory_efficient_attention(*inputs, mask)

        if places is not PAGED:
            assert_agrees(attend, wanted, inputs)
        written_out = mask.materialize((1, 2, 9, keys), device="cuda")
        for each in (mask, written_out):
            assert_near(attend(*inputs, mask=each), wanted(*map(exact, inputs)))


@everywhere
def test_biases_and_other_ranks():
    q, k, v, bias = draw((1, 5, 4, 8), (1, 7, 4, 8), (1, 7, 4, 6), (1, 4, 5, 7))
    attend = ops.memory_efficient_attention

    def wanted(q, k, v, bias, **options):
        return reference.batched(q, k, v, bias=bias[0], **options)[0]

    assert_agrees(attend, wanted, [q, k, v, bias])
    assert_agrees(
        lambda q, k, v, bias: attend(q, k, v, ops.LowerTriangularMask().add_bias(bias), scale=0.2),
        lambda *x: wanted(*x, scale=0.2, from_start=True, **CAUSAL),
        [q, k, v, bias[:, :1]],
    )
    assert_agrees(
        lambda *x: attend(*(each[0].transpose(0, 1) for each in x[:3]), x[3][0]).transpose(0, 1)[
            None
        ],
        wanted,
        [q, k, v, bias],
    )

    def grouped(q, k, v, bias):
        k, v = (each[:, :, :, None].expand(-1, -1, -1, 2, -1) for each in (k, v))
        return attend(q.unflatten(2, (2, 2)), k, v, bias.unflatten(1, (2, 2))).flatten(2, 3)

    shared = [q, k[:, :, :2], v[:, :, :2], bias]
    assert_agrees(grouped, wanted, shared)
    assert_near(grouped(*shared), wanted(*map(exact, shared)))


@everywhere
def test_passes_by_themselves_and_merging():
    q, k, v, grad = draw((2, 5, 2, 8), (2, 7, 2, 8), (2, 7, 2, 8), (2, 5, 2, 8))
    inputs = [exact(each).requires_grad_() for each in (q, k, v)]
    output, logsumexp = reference.batched(*inputs)
    result = ops.memory_efficient_attention_forward_requires_grad(q, k, v)
    gradients = ops.memory_efficient_attention_backward(grad, *result, q, k, v)
    parts = [fmha.memory_efficient_attention_partial(q, k[:, i::2], v[:, i::2]) for i in (0, 1)]
    by_op = torch.ops.xformers_flash.flash_fwd(
        q, k, v, None, None, None, 5, 7, 0.0, 8**-0.5, False, -1, -1, False, None
    )
    got = *gradients, *result, *fmha.merge_attentions(*zip(*parts, strict=True)), *by_op[:2]
    wanted = *torch.autograd.grad(output, inputs, exact(grad)), *[output, logsumexp] * 3
    for mine, right in zip(got, wanted, strict=True):
        assert_near(mine, right)


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_lists_of_tensors_are_packed_and_split(device):
    tensors = draw((2, 3, 2, 8), (1, 5, 2, 8), device=device)
    mask, x = fmha.BlockDiagonalMask.from_tensor_list(tensors)
    outputs = mask.split(ops.memory_efficient_attention(x, x, x, mask))
    for output, each in zip(outputs, tensors, strict=True):
        assert_near(output, reference.batched(*[exact(each)] * 3)[0])


@everywhere
def test_graph_follows_a_mask_that_is_updated():
    q, k = draw((1, 2, 2, 8), (1, 12, 2, 8))
    mask = masks.BlockDiagonalCausalWithOffsetPaddedKeysMask.from_seqlens([1, 1], 6, [1, 1])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = ops.memory_efficient_attention_forward(q, k, k, mask)
    mask.k_seqinfo.from_seqlens_padded_inplace([6, 2])
    graph.replay()
    assert_near(output[0], reference.packed(exact(q[0]), *[exact(k[0, :8])] * 2, [1, 1], [6, 2])[0])


@everywhere
def test_other_ops():
    x, source, scaling = draw((4, 3, 8), (2, 3, 8), (8,))
    index = torch.tensor([3, 1], device="cuda")
    spread = torch.eye(4).double()[:, [3, 1]]
    assert_agrees(
        lambda *inputs: ops.scaled_index_add(inputs[0], index, *inputs[1:], alpha=0.5),
        lambda x, source, scaling: x + torch.einsum("ij,j...->i...", spread, source * scaling / 2),
        [x, source, scaling],
    )
    assert_agrees(
        lambda x: ops.index_select_cat([x[:, 0], x[:, 1]], [index, index[:1]]),
        lambda x: torch.cat([x[3, 0], x[1, 0], x[3, 1]]),
        [x],
    )
    assert_agrees(
        lambda x: ops.stack_or_none(ops.unbind(x, 1), 0), lambda x: x.transpose(0, 1), [x]
    )
    assert ops.stack_or_none([x, x.clone()], 0) is None
    assert_agrees(ops.RMSNorm(8).cuda(), lambda x: normalized(x, 1, 0, 1e-6, True), [x])

    torch.manual_seed(0)
    block = ops.SwiGLU(8, 6, 5).cuda()
    w12, b12, w3, b3 = map(exact, block.parameters())

    def wanted(x):
        gate, up = (x @ w12.T + b12).chunk(2, -1)
        return (gate * gate.sigmoid() * up) @ w3.T + b3

    (w1, w2), (b1, b2) = block.w12.weight.chunk(2), block.w12.bias.chunk(2)
    assert_agrees(block, wanted, [x])
    assert_agrees(lambda x: ops.swiglu(x, w1, b1, w2, b2, *block.w3.parameters()), wanted, [x])


@pytest.mark.slow
def test_compiles_whole():
    def block(x, mask):
        x = ops.memory_efficient_attention(x, x, x, ops.LowerTriangularMask())
        return ops.memory_efficient_attention(x, x, x, mask)

    x, mask = draw((1, 7, 2, 8))[0], fmha.BlockDiagonalMask.from_seqlens([3, 4]).make_causal()
    torch.testing.assert_close(torch.compile(block, fullgraph=True)(x, mask), block(x, mask))


def test_bad_input_is_named():
    x, mask = draw((2, 3, 2, 8))[0], fmha.BlockDiagonalMask.from_seqlens([3, 3])
    attend = ops.memory_efficient_attention
    for message, call in {
        "batch of 1": lambda: attend(x, x, x, mask),
        "for 6 queries": lambda: attend(x[:1], x[:1], x[:1], mask),
        "must be floating": lambda: attend(x, x, x, x > 0),
        "must broadcast": lambda: attend(x, x, x, x * -math.inf),
        "3, 4 or 5": lambda: attend(x, x[0], x),
        "at least one key": lambda: mask.make_local_attention(0),
        "at most the padding": lambda: masks.BlockDiagonalPaddedKeysMask.from_seqlens([1], 2, [3]),
    }.items():
        with pytest.raises((ValueError, RuntimeError), match=message):
            call()


@pytest.mark.slow
@pytest.mark.fresh
def test_profilers_write_their_files(tmp_path):
    profiler = xformers.profiler
    schedule = [(profiler.PyTorchProfiler, 1, 2), (profiler.MemSnapshotsProfiler, 0, 1)]
    with profiler.profile(tmp_path, schedule=schedule):
        for op in (torch.cos, torch.sin, torch.tan):
            op(torch.ones(4, device="cuda"))
            profiler.step()
    (table,) = (each.read_text() for each in tmp_path.glob("profile_CPU_CUDA*/*.txt"))
    assert "aten::sin" in table and "aten::cos" not in table and "aten::tan" not in table
    assert list(tmp_path.glob("*/*.pt.trace.json.gz")) and list(tmp_path.glob("memory*/*.html"))
