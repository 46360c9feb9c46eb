"""CANN's fused ops. The judge is the mathematics in float64."""

import itertools
import math
from collections import Counter
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.conform.support import conform
from tests.fused.formulas import (
    add_rms_norm,
    attention,
    paged,
    rotary,
    swiglu,
    varlen,
)
from tests.kernels.support import on_device, routed
from tests.support.set_ups import slow, under
from tests.vendors.ascend import install
from tests.vendors.ascend.controls import counted_calls
from tests.vendors.ascend.set_ups import ASCEND

ops = torch.ops.dipu
PRESENT = ASCEND.but(
    "ascend with HF32 and no delays",
    DIPU_ON_FALLBACK="SILENT",
    STAND_IN_HF32=1,
    STAND_IN_DELAY_US=0,
)
NEWER_OPS = ["SwiGlu", "Rotary", "AddRms", "*V4", "FusedInfer", "FlashAttentionScore*V2"]
NEWER_OPS += ["ForeachNonFinite", "AmpUpdate", "FusedSgd"]
OLD = ASCEND.but("ascend without fused ops", without=[f"aclnn{each}*" for each in NEWER_OPS])
in_floats = pytest.mark.parametrize("dtype", [torch.float32, torch.half, torch.bfloat16], ids=str)


def draw(*sizes, dtype=torch.float32):
    return torch.randn(sizes).to(dtype)


def launches_in(calls):
    names = (name for name in calls.elements() if name.startswith("aclnn"))
    return Counter(name[5:] for name in names if not name.endswith("GetWorkspaceSize"))


def with_gradients(function, tensors, count):
    """The results, then the gradients of the first `count` tensors."""
    leaves = [each.requires_grad_() for each in tensors[:count]]
    results = tree_leaves(function(*tensors))
    outputs = [each for each in results if each.requires_grad]
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(each.shape, generator=generator).bfloat16() for each in outputs]
    weights = [x.to(y.dtype).to(y.device) for x, y in zip(weights, outputs, strict=True)]
    return results + list(torch.autograd.grad(outputs, leaves, weights) if leaves else ())


def judged(function, formula, *tensors, gradients=0):
    """Returns the aclnn launches. A result may be off by a few roundings of its largest value."""
    moved = [on_device(each) for each in tensors]
    with counted_calls() as calls:
        got, launches = routed(lambda: with_gradients(function, moved, gradients))
        torch.cuda.synchronize()
    assert "fallback" not in dict(launches), launches
    wide = [each.double() if each.is_floating_point() else each for each in tensors]
    share = max(2 * torch.finfo(tensors[0].dtype).eps, 1e-5)
    for ours, exact in zip(got, with_gradients(formula, wide, gradients), strict=True):
        bound = share * exact.nan_to_num(0, 0, 0).abs().max().item()
        torch.testing.assert_close(ours.cpu().double(), exact, rtol=0, atol=bound)
    return launches_in(calls)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def judged_rotary(shape, angles, interleaved, dtype=torch.float32):
    tensors = [draw(*shape, dtype=dtype), draw(*angles, dtype=dtype), draw(*angles, dtype=dtype)]
    both = (partial(each, interleaved=interleaved) for each in (ops.rotary_embedding, rotary))
    return judged(*both, *tensors, gradients=1)


def judged_norm(shape, dtype, weight_dtype):
    tensors = [draw(*shape, dtype=dtype), draw(*shape, dtype=dtype)]
    both = (partial(each, eps=0.25) for each in (ops.add_rms_norm, add_rms_norm))
    return judged(*both, *tensors, draw(shape[-1], dtype=dtype).to(weight_dtype), gradients=3)


def judged_varlen(rows, keys, window, dtype=torch.float32, heads=(4, 2), width=8):
    ends = [list(itertools.accumulate(each)) for each in (rows, keys)]
    scale = 1.3 / width**0.5
    return judged(
        lambda *each: ops.varlen_attention(*each, *ends, scale, *window),
        lambda *each: varlen(*each, rows, keys, scale, *window),
        draw(sum(rows), heads[0], width, dtype=dtype),
        *draw(2, sum(keys), heads[1], width, dtype=dtype),
        gradients=3,
    )


def judged_pages(rows, lengths, block, window, dtype=torch.bfloat16, heads=(4, 2), width=16):
    """Slots that no sequence uses hold NaN, and the table's spare entries are -1."""
    counts = [math.ceil(each / block) for each in lengths]
    caches = torch.full((2, sum(counts) + 1, block, heads[1], width), math.nan, dtype=dtype)
    table = torch.full((len(lengths), max(counts) + 1), -1, dtype=torch.int32)
    free = torch.randperm(sum(counts) + 1).tolist()
    for row, length in zip(table, lengths, strict=True):
        for place, start in enumerate(range(0, length, block)):
            row[place] = free.pop()
            caches[:, row[place], : length - start].normal_()
    options = (lengths, 1.3 / width**0.5, *window)
    return judged(
        lambda *each: ops.paged_attention(*each, *options),
        lambda *each: paged(*each, *options),
        draw(len(lengths), rows, heads[0], width, dtype=dtype),
        *caches,
        table,
    )


def judged_attention(query, key, value, mask, gradients=3):
    def formula(query, key, value, mask):
        if mask.dtype == torch.bool:
            mask = torch.where(mask, 0, -math.inf)
        return attention(query, key, value, mask, 0.2)[0]

    function = partial(F.scaled_dot_product_attention, scale=0.2, enable_gqa=True)
    return judged(function, formula, query, key, value, mask, gradients=gradients)


def trained(kind, parameters, scaled, **options):
    """Four steps, of which a scaled third overflows."""
    device = parameters[0].device
    if torch.is_tensor(options["lr"]):
        options["lr"] = options["lr"].to(device, copy=True)
    optimizer = kind(parameters, fused=device.type == "cuda", **options)
    scaler = torch.amp.GradScaler(device.type, 64.0, enabled=scaled)
    scaler.scale(parameters[0])
    for step in range(4):
        for each in parameters:
            each.grad = each.sin() * scaler.get_scale()
        if scaled and step == 2:
            parameters[-1].grad[0] = math.inf
        scaler.step(optimizer)
        scaler.update()
        optimizer.param_groups[0]["lr"] *= 0.5
    states = [optimizer.state[each] for each in parameters]
    return [parameters, [each[name] for each in states for name in sorted(each)]]


def trained_alike(kind, sizes, scaled=False, **options):
    parameters = [draw(each) for each in sizes]
    moved = [each.cuda() for each in parameters]
    with counted_calls() as calls:
        got, launches = routed(lambda: trained(kind, moved, scaled, **options))
        torch.cuda.synchronize()
    assert {op for kind, op in launches if kind == "fallback"} <= {"_local_scalar_dense"}
    exact = trained(kind, [each.double() for each in parameters], scaled, **options)
    got, exact = tree_map_only(torch.Tensor, lambda x: x.cpu().double(), (got, exact))
    torch.testing.assert_close(got, exact, rtol=1e-4, atol=1e-5)
    return launches_in(calls)


@under(PRESENT)
class TestLayers:
    @in_floats
    def test_swiglu(self, dtype):
        x = draw(2, 3, 2 * 3072, dtype=dtype) * 10
        assert judged(ops.swiglu, swiglu, x, gradients=1) == {"SwiGlu": 1, "SwiGluGrad": 1}

    def test_swiglu_with_gaps_and_rows_that_its_gradient_does_not_take(self):
        launches = judged(ops.swiglu, swiglu, draw(10, 3).T, gradients=1)
        assert (launches["SwiGlu"], launches["SwiGluGrad"]) == (1, 0)

    @in_floats
    @pytest.mark.parametrize("interleaved", [False, True])
    def test_rotary(self, dtype, interleaved):
        launches = judged_rotary((2, 5, 8, 128), (5, 1, 128), interleaved, dtype)
        assert launches == {"RotaryPositionEmbedding": 1, "RotaryPositionEmbeddingGrad": 1}

    @pytest.mark.parametrize("shape", [(3, 6, 2, 4), slow((2, 1, 3, 4)), slow((1, 3, 1, 4))])
    def test_rotary_keeps_to_canns_shapes_however_the_angles_broadcast(self, shape):
        for sizes in {*itertools.product(*((1, size) for size in shape[:3]))}:
            launches = judged_rotary(shape, (*sizes, 4), False)
            assert launches["RotaryPositionEmbedding"] == (sizes != (1, 1, 1) or 1 in shape)
            judged_rotary(shape, (*sizes, 4), True)

    @pytest.mark.parametrize(
        ("shape", "angles", "interleaved", "is_taken"),
        [
            ((1200, 2, 4), (1200, 1, 4), False, True),
            ((2, 3, 2, 4), (2, 3, 1, 4), True, True),
            ((2, 1000, 4), (2, 1, 4), False, False),
            ((40, 2, 25, 4), (2, 1, 4), True, False),
            ((2, 896), (2, 896), False, False),
            ((2, 2, 2, 2, 4), (2, 1, 4), False, False),
        ],
    )
    def test_the_limits_of_rotary(self, shape, angles, interleaved, is_taken):
        assert judged_rotary(shape, angles, interleaved)["RotaryPositionEmbedding"] == is_taken

    def test_float32_angles_are_not_rounded(self):
        x, cos = torch.ones(3, 2).bfloat16().cuda(), torch.full((3, 2), 1.001).cuda()
        with counted_calls() as calls:
            first = ops.rotary_embedding(x, cos, cos.round())[:, 0].tolist()
        assert first == pytest.approx([0.001] * 3, rel=0.01)
        assert calls["aclnnRotaryPositionEmbedding"] == 1

    @in_floats
    def test_add_rms_norm(self, dtype):
        launches = judged_norm((2, 3, 4096), dtype, dtype)
        assert launches["AddRmsNorm"] == launches["RmsNormGrad"] == 1

    @pytest.mark.parametrize("shape", [(3, 64), (64,)])
    def test_add_rms_norm_with_a_float32_weight(self, shape):
        launches = judged_norm(shape, torch.bfloat16, torch.float32)
        assert launches["RmsNorm"] == launches["RmsNormGrad"] == 1


@under(PRESENT)
class TestAttention:
    @in_floats
    def test_varlen_at_a_models_sizes(self, dtype):
        launches = judged_varlen([33, 0, 1, 70], [33, 0, 9, 70], (-1, 0), dtype, (16, 8), 128)
        assert launches["FlashAttentionVarLenScoreV4"] == 1
        assert launches["FlashAttentionUnpaddingScoreGradV4"] == 1
        assert launches.total() == 5

    @pytest.mark.parametrize(
        ("rows", "keys", "window", "is_taken"),
        [
            ([5, 3], [2, 9], (-1, -1), True),
            ([5, 3], [5, 9], (2, 1), True),
            ([5, 3], [5, 9], (0, -1), True),
            ([5, 3], [5, 9], (7, 3), True),
            ([5, 3], [2, 9], (8, 4), True),  # The window hides nothing.
            ([1] * 12, [2] * 12, (-1, 0), True),
            ([5, 3], [2, 9], (-1, 0), False),
            ([2, 3], [0, 9], (-1, -1), False),
            ([0, 3], [2, 9], (-1, -1), False),
        ],
    )
    def test_varlen_windows(self, rows, keys, window, is_taken):
        assert judged_varlen(rows, keys, window)["FlashAttentionVarLenScoreV4"] == is_taken

    @pytest.mark.slow
    def test_a_window_that_is_wider_than_the_triangle(self):
        launches = judged_varlen([2100], [2200], (2060, 0), heads=(1, 1))
        assert launches["FlashAttentionVarLenScoreV4"] == 1

    @pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16], ids=str)
    def test_a_decoding_step_is_one_launch(self, dtype):
        launches = judged_pages(1, [300, 0, 128, 1], 128, (-1, 0), dtype, (16, 8), 128)
        assert launches == {"FusedInferAttentionScoreV3": 1}

    @pytest.mark.parametrize(
        ("rows", "lengths", "block", "window", "is_taken"),
        [
            (1, [40, 3], 16, (39, 0), True),
            (3, [130, 3], 128, (-1, 0), True),
            (3, [130, 3], 128, (-1, -1), True),
            (3, [130, 3], 128, (5, 1), True),
            (1, [40, 3], 16, (38, 0), False),
            (1, [40, 3], 8, (-1, 0), False),
            (3, [40, 3], 16, (-1, 0), False),
            (3, [130, 2], 128, (-1, 0), False),
        ],
    )
    def test_the_limits_of_pages(self, rows, lengths, block, window, is_taken):
        assert judged_pages(rows, lengths, block, window)["FusedInferAttentionScoreV3"] == is_taken

    @in_floats
    def test_a_float_mask_as_transformers_makes_it(self, dtype):
        """Rows that are all padding attend evenly, and rows that are all -inf give zeros."""
        query, key, value = (draw(2, 20, n, 128, dtype=dtype).transpose(1, 2) for n in (8, 2, 2))
        mask = torch.full((2, 1, 20, 20), torch.finfo(dtype).min, dtype=dtype).triu(1)
        mask[0, :, :, :3] = -math.inf if dtype == torch.half else torch.finfo(dtype).min
        mask[1, :, 4], mask[1, :, 9, :2] = -math.inf, -math.inf
        launches = judged_attention(query, key, value, mask)
        assert launches["FlashAttentionScoreV2"] == launches["FlashAttentionScoreGradV2"] == 1

    @pytest.mark.parametrize("shape", [(5, 7), (2, 1, 1, 7), (1, 4, 1, 7), (4, 5, 1), (2, 4, 5, 7)])
    def test_a_bias_of_any_shape(self, shape):
        launches = judged_attention(draw(2, 4, 5, 8), *draw(2, 2, 2, 7, 8), draw(*shape))
        assert launches["FlashAttentionScoreV2"] == 1

    def test_a_learned_bias_gets_its_gradient(self):
        launches = judged_attention(*draw(3, 2, 4, 5, 8), draw(4, 5, 5), gradients=4)
        assert not launches["FlashAttentionScoreV2"]

    def test_a_bool_mask_is_inverted_once(self):
        launches = judged_attention(*draw(3, 2, 4, 5, 8), draw(5, 5) > 0)
        assert launches == {"LogicalNot": 1, "FlashAttentionScore": 1, "FlashAttentionScoreGrad": 1}

    @pytest.mark.parametrize("keys_lie_by_token", [False, True])
    def test_a_causal_layer_is_one_launch_with_its_transposes(self, keys_lie_by_token):
        def layer(query, key, value, attend):
            if keys_lie_by_token:
                key, value = key.transpose(1, 2), value.transpose(1, 2)
            return attend(query.transpose(1, 2), key, value).transpose(1, 2).contiguous()

        causal = torch.full((3, 9), -math.inf).triu(1)
        launches = judged(
            partial(layer, attend=partial(F.scaled_dot_product_attention, is_causal=True)),
            partial(layer, attend=lambda *each: attention(*each, causal, 0.25)[0]),
            draw(2, 3, 4, 16),
            *draw(2, 2, *((9, 4) if keys_lie_by_token else (4, 9)), 16),
            gradients=3,
        )
        assert launches == {"FlashAttentionScore": 1, "FlashAttentionScoreGrad": 1}

    def test_a_graph_replays_causal_attention_of_transposed_tensors(self):
        inputs, graph = draw(3, 2, 5, 4, 16).cuda().transpose(2, 3), torch.cuda.CUDAGraph()
        with torch.no_grad(), torch.cuda.graph(graph):
            got = F.scaled_dot_product_attention(*inputs, is_causal=True).transpose(1, 2).flatten(2)
        inputs.mul_(2)
        graph.replay()
        exact, _ = attention(*inputs.cpu(), torch.full((5, 5), -math.inf).triu(1), 0.25)
        torch.testing.assert_close(got.cpu(), exact.transpose(1, 2).flatten(2))


@under(PRESENT)
class TestSteps:
    @in_floats
    @pytest.mark.parametrize("last", [1.0, math.inf, math.nan])
    def test_unscaling_is_one_launch(self, dtype, last):
        gradients = [draw(3, 5, dtype=dtype).T, draw(0, dtype=dtype), torch.tensor(last).to(dtype)]
        moved, found, factor = [x.cuda() for x in gradients], *torch.tensor([0, 0.25]).cuda()
        with counted_calls() as calls:
            torch._amp_foreach_non_finite_check_and_unscale_(moved, found, factor)
            assert found.item() == (last != 1)
        assert launches_in(calls) == {"ForeachNonFiniteCheckAndUnscale": 1}
        exact = [each / 4 for each in gradients]
        torch.testing.assert_close(moved, exact, rtol=0, atol=0, equal_nan=True, check_device=False)

    def test_a_long_list_of_gradients_is_split(self):
        gradients, found = torch.ones(300, 16).cuda(), torch.zeros(1).cuda()
        gradients[0, 0] = math.inf
        torch._amp_foreach_non_finite_check_and_unscale_(list(gradients), found, found + 0.5)
        assert found.item() == 1 and gradients.flatten()[1:].cpu().eq(0.5).all()

    @pytest.mark.parametrize("scaled", [False, True], ids=["plain", "scaled"])
    @pytest.mark.parametrize("rate", [0.1, torch.tensor(0.1)], ids=["number", "tensor"])
    def test_adamw(self, rate, scaled):
        options = {"lr": rate, "weight_decay": 0.3, "amsgrad": scaled, "maximize": not scaled}
        launches = trained_alike(torch.optim.AdamW, [7, 1, 33], scaled, **options)
        assert launches["ApplyAdamWV2"] == 4 * 3 and launches["Subs"] == 4
        assert launches["AmpUpdateScale"] == 4 * scaled

    @pytest.mark.slow
    @pytest.mark.parametrize("sizes", [[3] * 26, [5, 2**22 - 2, 5]], ids=["many", "large"])
    def test_adamw_in_several_batches(self, sizes):
        launches = trained_alike(torch.optim.AdamW, sizes, True, lr=torch.tensor(0.1), eps=0.01)
        assert launches["ForeachAddList"] == 4 * (2 if len(sizes) > 3 else 3)

    @pytest.mark.parametrize("scaled", [False, True], ids=["plain", "scaled"])
    @pytest.mark.parametrize(
        "options",
        [
            {"maximize": True},
            {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1},
            {"momentum": 0.5, "dampening": 0.2},
        ],
        ids=["no momentum", "nesterov", "dampened"],
    )
    def test_sgd(self, options, scaled):
        launches = trained_alike(torch.optim.SGD, [7, 1, 33], scaled, lr=0.1, **options)
        assert launches["FusedSgd"] == 4

    def test_sgd_with_a_rate_on_the_device_is_composed(self):
        assert not trained_alike(torch.optim.SGD, [7], lr=torch.tensor(0.1))["FusedSgd"]


@under(slow(OLD))
def test_a_cann_without_the_ops_stays_on_the_device():
    launches = judged(ops.swiglu, swiglu, draw(3, 64), gradients=1)
    launches += judged_rotary((2, 5, 2, 8), (5, 1, 8), False)
    launches += judged_norm((3, 8), torch.float32, torch.float32)
    launches += judged_varlen([5, 3], [5, 9], (-1, 0))
    launches += judged_pages(1, [40, 3], 16, (-1, 0))
    launches += judged_attention(*draw(3, 2, 4, 5, 8), draw(5, 5))
    launches += trained_alike(torch.optim.AdamW, [7, 3], True, lr=0.1)
    launches += trained_alike(torch.optim.SGD, [7, 3], True, lr=0.1, momentum=0.5)
    assert not [name for name in launches if name.startswith(tuple(NEWER_OPS))]


@pytest.mark.slow
def test_dipu_conform_passes_each_kernel_of_a_fused_op():
    status, _, checks = conform("--only", "kernels.fused", **install.variables(STAND_IN_DELAY_US=0))
    fused = [check for name, check in checks.items() if name.startswith("kernels.fused.")]
    assert status == 0 and [each["status"] for each in fused] == ["passed"] * 9, fused
