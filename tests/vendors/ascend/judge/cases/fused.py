"""The fused ops. torch_npu has functions of its own for them, and the CPU runs the mathematics."""

from functools import partial

import torch
from torch.nn import functional

from tests.fused import formulas
from tests.vendors.ascend.judge.case import case

npu, dipu = torch.ops.npu, torch.ops.dipu
SCALE, FAR = 0.4, 2**31 - 1


def triangle():
    return torch.ones(2048, 2048, dtype=torch.bool).triu(1)


case(
    "swiglu",
    formulas.swiglu,
    (2, 3, 64),
    grad=True,
    npu=lambda x: npu.npu_swiglu(x),
    dipu=lambda x: dipu.swiglu(x),
)

for mode in ("half", "interleave"):
    case(
        f"rotary {mode}",
        partial(formulas.rotary, interleaved=mode != "half"),
        (2, 5, 3, 16),
        *[(1, 5, 1, 16)] * 2,
        grad=(0,),
        npu=lambda *tensors, mode=mode: npu.npu_rotary_mul(*tensors, mode),
        dipu=lambda *tensors, mode=mode: dipu.rotary_embedding(*tensors, mode != "half"),
    )


def add_rms_norm_of_torch_npu(*tensors):
    normalized, roots, total = npu.npu_add_rms_norm(*tensors, 0.3)
    return normalized, total, roots


case(
    "add_rms_norm",
    partial(formulas.add_rms_norm, eps=0.3),
    *[(2, 3, 16), (2, 3, 16), (16,)],
    npu=add_rms_norm_of_torch_npu,
    dipu=lambda *tensors: dipu.add_rms_norm(*tensors, 0.3),
)

# ---- Attention ----

attention = partial(functional.scaled_dot_product_attention, scale=SCALE, enable_gqa=True)
BY_HEAD = (2, 4, 6, 16), (2, 2, 10, 16), (2, 2, 10, 16)


def biased_by_torch_npu(query, key, value, bias):
    """Its scaled_dot_product_attention decomposes such a call."""
    options = {"pse": bias, "atten_mask": bias.isneginf(), "pse_type": 0, "inner_precise": 2}
    return npu.npu_fusion_attention_v2(query, key, value, 4, "BNSD", scale=SCALE, **options)[0]


def bias_with_holes():
    return torch.randn(2, 4, 6, 10).masked_fill(torch.rand(2, 4, 6, 10) < 0.2, -torch.inf)


for name, theirs in [("a float mask", None), ("a bias", biased_by_torch_npu)]:
    options = {"dtype": torch.bfloat16, "grad": (0, 1, 2), "npu": theirs}
    case(f"attention with {name}", attention, *BY_HEAD, bias_with_holes, **options)


def by_token(*tensors):
    return attention(*(each.transpose(1, 2) for each in tensors)).transpose(1, 2)


case(
    "attention by token",
    by_token,
    *[(2, 6, 4, 16), (2, 10, 2, 16), (2, 10, 2, 16)],
    grad=True,
    npu=lambda *tensors: npu.npu_fusion_attention(*tensors, 4, "BSND", scale=SCALE)[0],
)


def window_options(hidden, left, right):
    mode = 3 if (left, right) == (-1, 0) else 4
    return {"atten_mask": hidden, "sparse_mode": mode, "scale": SCALE}, FAR if left < 0 else left


def varlen_of_torch_npu(query, key, value, hidden, window):
    options, left = window_options(hidden, *window)
    options |= {"pre_tockens": left, "next_tockens": window[1], "softmax_layout": "TND"}
    options |= {"actual_seq_qlen": [5, 8], "actual_seq_kvlen": [7, 16]}
    output, maxima, sums, *_ = npu.npu_fusion_attention(query, key, value, 4, "TND", **options)
    return output, (maxima[..., 0] + sums[..., 0].log()).detach().T.contiguous()


def paged_of_torch_npu(query, keys, values, table, hidden, window):
    options, left = window_options(hidden, *window)
    options |= {"pre_tokens": left, "next_tokens": window[1]}
    return npu.npu_fused_infer_attention_score(
        query,
        keys.flatten(2),
        values.flatten(2),
        actual_seq_lengths_kv=[140, 9],
        block_table=table,
        num_heads=4,
        num_key_value_heads=2,
        input_layout="BSND",
        block_size=128,
        **(options if query.size(1) > 1 else {"scale": SCALE}),
    )[0]


for name, window in [("causal", (-1, 0)), ("in a window", (3, 1))]:
    case(
        f"varlen attention {name}",
        lambda *x, w=window: formulas.varlen(*x[:3], [5, 3], [7, 9], SCALE, *w),
        *[(8, 4, 16), (16, 2, 16), (16, 2, 16), triangle],
        grad=True,
        npu=partial(varlen_of_torch_npu, window=window),
        dipu=lambda *x, w=window: dipu.varlen_attention(*x[:3], [5, 8], [7, 16], SCALE, *w),
    )

for name, rows, window in [("of a token", 1, (-1, 0)), ("in a window", 3, (5, 1))]:
    case(
        f"paged attention {name}",
        lambda *x, w=window: formulas.paged(*x[:4], [140, 9], SCALE, *w),
        *[(2, rows, 4, 16), (4, 128, 2, 16), (4, 128, 2, 16)],
        *[torch.tensor([[3, 0], [2, -1]], dtype=torch.int32), triangle],
        dtype=torch.float16,
        npu=partial(paged_of_torch_npu, window=window),
        dipu=lambda *x, w=window: dipu.paged_attention(*x[:4], [140, 9], SCALE, *w),
    )

# ---- Steps ----

LIST = [(3, 4), (5,), (2, 1, 3)]


def unscaled(gradients, found, factor):
    if found.is_cpu:  # Its kernel takes these two in float32 only.
        found, factor = found.float(), factor.float()
    torch._amp_foreach_non_finite_check_and_unscale_(gradients, found, factor)
    return gradients, found


for name, last in [("finite", 1.0), ("infinite", torch.inf)]:
    gradients = [*LIST, torch.tensor([2.0, last])]
    case(f"unscale {name}", unscaled, gradients, torch.zeros(1), torch.tensor([0.25]))


def updated(scales, streaks, found):
    """The scale stays, grows, and shrinks."""
    scales, found = ([each.float() for each in tensors] for tensors in (scales, found))
    for each in zip(scales, streaks, found, strict=True):
        torch._amp_update_scale_(*each, 3.0, 0.25, 5)
    return scales, streaks


case(
    "update the scale",
    updated,
    [torch.tensor([8.0])] * 3,
    [torch.tensor([each], dtype=torch.int32) for each in (2, 4, 4)],
    [torch.tensor([each]) for each in (0.0, 0.0, 1.0)],
)


def fused_sgd(parameters, gradients, velocities, scale, **settings):
    usual = {"dampening": 0, "nesterov": False, "maximize": False, "is_first_step": False}
    numbers = {"weight_decay": 0.2, "momentum": 0.6, "lr": 0.3, "grad_scale": scale.float()}
    torch._fused_sgd_(parameters, gradients, velocities, **numbers, **usual | settings)
    return parameters, gradients, velocities


SETTINGS = {"dampening": 0.1, "nesterov": True, "maximize": True, "is_first_step": True}
for setting, value in SETTINGS.items():
    step = partial(fused_sgd, **{setting: value})
    case(f"fused sgd {setting}", step, LIST, LIST, LIST, torch.tensor([4.0]))
