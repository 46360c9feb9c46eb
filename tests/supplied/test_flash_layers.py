"""flash-attn's padding, rotary embedding, norms and cross-entropy, against float64."""

import pytest
import torch
from flash_attn import bert_padding
from flash_attn.layers import rotary
from flash_attn.losses.cross_entropy import CrossEntropyLoss
from flash_attn.ops import activations, layer_norm, rms_norm
from flash_attn.ops.fused_dense import FusedDense
from flash_attn.ops.triton import layer_norm as triton_norm
from flash_attn.ops.triton.rotary import apply_rotary

from tests.fused.attention_reference import assert_agrees, assert_near, bounds_of, draw, exact
from tests.supplied.references import cross_entropy, normalized, rotary_tables, rotated
from tests.support.set_ups import HOST, SIM, slow, under
from tests.vendors.ascend.set_ups import ASCEND

pytestmark = under(HOST, slow(SIM), slow(ASCEND))


def test_padding_is_removed_and_put_back():
    (x,) = draw((2, 4, 3))
    mask = torch.tensor([[0, 1, 1, 0], [1, 1, 1, 0]], device="cuda")
    spare = torch.tensor([[0, 0, 0, 1], [0, 0, 0, 0]], device="cuda")
    _, indices, bounds, longest, used = bert_padding.unpad_input(x, mask, spare)
    assert (indices.tolist(), bounds.tolist()) == ([1, 2, 3, 4, 5, 6], [0, 3, 6])
    assert (longest, used.tolist(), bounds.dtype) == (3, [2, 3], torch.int32)
    assert_agrees(
        lambda x: bert_padding.pad_input(*bert_padding.unpad_input(x, mask)[:2], 2, 4),
        lambda x: x * mask.cpu()[..., None],
        [x],
    )
    lengths = torch.tensor([[1, 2, 0, 0], [4, 0, 0, 0]], device="cuda")
    _, indices, bounds, longest = bert_padding.unpad_input_for_concatenated_sequences(x, lengths)
    assert (indices.tolist(), bounds.tolist(), longest) == ([0, 1, 2, 4, 5, 6, 7], [0, 1, 3, 7], 4)


@pytest.mark.parametrize(("interleaved", "pairs"), [(False, 8), (True, 8), (False, 3), (True, 3)])
def test_rotary_embedding(interleaved, pairs):
    (x,) = draw((2, 5, 3, 16), dtype=torch.float16)
    cos, sin = rotary_tables(9, pairs)
    offsets, steps = torch.tensor([4, 1], dtype=torch.int32, device="cuda"), torch.arange(5)

    def check(function, places):
        assert_agrees(function, lambda x: rotated(x, cos, sin, places, interleaved), [x])

    def apply(x, *options):
        return rotary.apply_rotary_emb(x, cos, sin, interleaved, *options)

    check(lambda x: apply(x, False, 2), steps + 2)
    check(lambda x: apply(x.clone(), True, offsets), offsets.cpu()[:, None] + steps)
    check(lambda x: rotary.apply_rotary_emb_torch(x, cos[:5], sin[:5], interleaved).half(), steps)
    packed = torch.tensor([4, 5, 6, *range(1, 8)]).view(2, 5)
    check(lambda x: apply(x.flatten(0, 1), False, offsets, bounds_of([3, 7]), 7).view_as(x), packed)

    y = apply(x)
    assert apply_rotary(y, cos, sin, interleaved=interleaved, inplace=True, conjugate=True) is y
    assert_near(y, exact(x))
    turned = rotated(exact(x), *rotary_tables(1, 8)[::-1], 0, interleaved)
    assert_near(rotary.rotate_half(x, interleaved), turned)


@pytest.mark.parametrize("scale_base", [None, 16])
def test_rotary_module(scale_base):
    (qkv,) = draw((2, 4, 3, 2, 8))
    module = rotary.RotaryEmbedding(
        8, base=50, scale_base=scale_base, device="cuda", pos_idx_in_fp32=True
    )
    places, fractions = torch.arange(7.0)[:, None], torch.arange(4) / 4
    angles = places * 50**-fractions
    decay = ((fractions + 0.4) / 1.4) ** ((places - 3) / 16) if scale_base else 1

    def wanted(x):
        q, k = (
            rotated(x[:, :, i], angles.cos() * size, angles.sin() * size, torch.arange(3, 7), False)
            for i, size in enumerate([decay, 1 / decay])
        )
        return torch.stack([q, k, x[:, :, 2]], 2)

    def apart(x):
        q, kv = module(x[:, :, 0].clone(), x[:, :, 1:].clone(), 3)
        return torch.cat([q[:, :, None], kv], 2)

    assert_agrees(lambda x: module(x.clone(), seqlen_offset=3), wanted, [qkv])
    assert_agrees(lambda x: module(x.flatten(2, 3) * 1, None, 3, None, 2).view_as(x), wanted, [qkv])
    assert_agrees(apart, wanted, [qkv])
    before = exact(qkv).clone()
    module(qkv, seqlen_offset=3)
    assert_near(qkv, wanted(before))


@pytest.mark.parametrize("is_rms", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_norms(is_rms, dtype):
    x, x1, residual, w, b, w1, rows = draw(*[(2, 3, 16)] * 3, *[(16,)] * 3, (2, 3), dtype=dtype)
    family = rms_norm if is_rms else layer_norm
    name = f"dropout_add_{'rms' if is_rms else 'layer'}_norm"
    older, parallel = getattr(family, name), getattr(family, f"{name}_parallel_residual")

    def norm(x, w, b=0):
        return normalized(x, w, b, 1e-3, is_rms)

    def fused(*arguments, **options):
        return triton_norm.layer_norm_fn(*arguments, eps=1e-3, is_rms_norm=is_rms, **options)

    assert_agrees(fused, norm, [x, w, b])
    assert_agrees(
        lambda x, w, r: fused(x, w, None, r, prenorm=True),
        lambda x, w, r: (norm(x + r, w), x + r),
        [x, w, residual],
    )
    assert_agrees(
        lambda x, w, r: older(x, r, w, None, 0.0, 1e-3, rows, w1, prenorm=True),
        lambda x, w, r: (norm(total := x * exact(rows)[..., None] * exact(w1) + r, w), total),
        [x, w.float(), residual.float()],
    )
    assert_agrees(
        lambda x, w, m: triton_norm.layer_norm_linear_fn(
            x, w, None, m, None, None, 1e-3, False, False, is_rms
        ),
        lambda x, w, m: norm(x, w) @ m.T,
        [x, w / 4, x1[0] / 4],
    )
    assert fused(x, w, b, prenorm=True, residual_in_fp32=True)[1].dtype == torch.float32

    def dropping(x, x1, r, w, w1):
        torch.manual_seed(0)
        options = {"dropout_p": 0.5, "zero_centered_weight": True, "return_dropout_mask": True}
        return fused(x, w, None, r, x1, w1, None, prenorm=True, **options)

    def dropping_in_parallel(x, x1, r, w, w1):
        torch.manual_seed(0)
        return parallel(x, x1, r, w + 1, None, w1 + 1, None, 0.5, 1e-3, True, False, True)

    inputs = [x, x1, residual, w, w1]
    for function in (dropping, dropping_in_parallel):
        masks = [exact(each) for each in function(*inputs)[3:]]
        assert 0.3 < masks[0].mean() < 0.7 and not torch.equal(*masks)

        def wanted(x, x1, r, w, w1, masks=masks):
            total = 2 * (x * masks[0] + x1 * masks[1]) + r
            return norm(total, w + 1), norm(total, w1 + 1), total

        assert_agrees(lambda *x, function=function: function(*x)[:3], wanted, inputs)


def test_modules_start_as_plain_norms():
    (x,) = draw((3, 16))
    for module, is_rms in [
        (triton_norm.RMSNorm(16, zero_centered_weight=True), True),
        (rms_norm.RMSNorm(16), True),
        (rms_norm.DropoutAddRMSNorm(16, p=0.5).eval(), True),
        (layer_norm.DropoutAddLayerNorm(16), False),
    ]:
        assert list(module.state_dict()) == (["weight"] if is_rms else ["weight", "bias"])
        assert_near(module.cuda()(x), normalized(exact(x), 1, 0, 1e-5, is_rms))
    assert FusedDense(16, 2, return_residual=True, device="cuda")(x)[1] is x
    assert_agrees(activations.swiglu, lambda x, y: x * x.sigmoid() * y, [x, x + 1])


@pytest.mark.parametrize(("smoothing", "scale", "z_scale"), [(0, 1, 0), (0.2, 0.7, 0.01)])
def test_cross_entropy(smoothing, scale, z_scale):
    labels = torch.tensor([3, -100, 0, 10], device="cuda")
    for reduction, reduce in [("mean", lambda x: x.sum() / 3), ("none", lambda x: x)]:
        loss = CrossEntropyLoss(-100, reduction, smoothing, scale, z_scale, return_z_loss=True)
        assert_agrees(
            lambda x, loss=loss: loss(x, labels),
            lambda x, reduce=reduce: [
                *map(reduce, cross_entropy(x, labels, smoothing, scale, z_scale))
            ],
            draw((4, 11), dtype=torch.float16),
        )


def layers(x, weight, cos, sin, offsets, labels):
    x = rotary.apply_rotary_emb(x * 1, cos, sin, inplace=True, seqlen_offsets=offsets)
    x = triton_norm.rms_norm_fn(x, weight, None, residual=x)
    return CrossEntropyLoss(lse_square_scale=0.1)(x.flatten(0, 2), labels)


def inputs_of_layers():
    x, weight = (each.requires_grad_() for each in draw((1, 3, 1, 8), (8,)))
    return x, weight, *rotary_tables(9, 4), torch.tensor([2]).cuda(), torch.tensor([1, 7, 0]).cuda()


def test_layers_run_in_a_graph():
    inputs = inputs_of_layers()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = torch.autograd.grad(layers(*inputs), inputs[:2])
    inputs[4].fill_(5)
    graph.replay()
    torch.testing.assert_close(got, torch.autograd.grad(layers(*inputs), inputs[:2]))


@under(slow(HOST))
def test_layers_compile_whole():
    inputs = inputs_of_layers()
    functions = torch.compile(layers, fullgraph=True), layers
    torch.testing.assert_close(*(torch.autograd.grad(f(*inputs), inputs[:2]) for f in functions))
