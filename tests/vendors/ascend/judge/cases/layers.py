"""Products, convolutions, norms, pooling, the loss and attention, each with its gradients."""

from functools import partial

import torch
from torch.nn import functional

from tests.vendors.ascend.judge.case import case, flags, integers, positive

layer = partial(case, grad=True)
IMAGES, FOUR = (2, 4, 9, 11), (4,)

layer("mm", torch.mm, (3, 4), (4, 5))
layer("bmm", torch.bmm, (2, 3, 4), (2, 4, 5))
layer("addmm", partial(torch.addmm, beta=0.5, alpha=3), (3, 5), (3, 4), (4, 5))
layer("baddbmm", partial(torch.baddbmm, beta=0.5, alpha=3), (2, 3, 5), (2, 3, 4), (2, 4, 5))
layer("linear", functional.linear, (2, 3, 4), (5, 4), (5,), dtype=torch.bfloat16)
layer("linear without bias", functional.linear, (2, 3, 4), (5, 4), dtype=torch.bfloat16)
layer("matmul", torch.matmul, (2, 3, 4, 5), (2, 3, 5, 6), dtype=torch.bfloat16)

GEOMETRY = {"stride": (2, 3), "padding": (1, 0), "dilation": (1, 2), "groups": 2}
layer("conv2d", partial(functional.conv2d, **GEOMETRY), IMAGES, (6, 2, 3, 2), (6,))
layer("conv2d without bias", functional.conv2d, IMAGES, (6, 4, 3, 2), dtype=torch.float16)
layer("conv1d", partial(functional.conv1d, stride=2, padding=1), (2, 4, 9), (6, 4, 3), (6,))
layer("conv3d", partial(functional.conv3d, stride=(1, 2, 3)), (1, 2, 4, 5, 6), (3, 2, 2, 3, 2))
layer(
    "conv_transpose2d",
    partial(functional.conv_transpose2d, output_padding=(0, 2), **GEOMETRY),
    (2, 4, 3, 5),
    (4, 3, 3, 2),
    (6,),
)


def layer_norm(x, weight, bias):
    return functional.layer_norm(x, weight.shape, weight, bias, eps=0.3)


def rms_norm(x, weight):
    return functional.rms_norm(x, weight.shape, weight, eps=0.3)


def batch_norm(x, weight, bias, mean, variance, training=True):
    normalized = functional.batch_norm(x, mean, variance, weight, bias, training, 0.2, 0.7)
    return normalized, mean, variance


NORMED = (IMAGES, FOUR, FOUR, FOUR, positive(4))
layer("layer_norm", layer_norm, (2, 3, 4, 5), (4, 5), (4, 5))
layer("layer_norm bfloat16", layer_norm, (2, 3, 8), (8,), (8,), dtype=torch.bfloat16)
layer("rms_norm", rms_norm, (2, 3, 8), (8,))
layer(
    "npu_rms_norm",
    rms_norm,
    (2, 3, 8),
    (8,),
    npu=lambda x, weight: torch.ops.npu.npu_rms_norm(x, weight, 0.3)[0],
)
case("batch_norm", batch_norm, *NORMED, grad=(0, 1, 2))
case("batch_norm evaluating", partial(batch_norm, training=False), *NORMED)
case("batch_norm frozen", partial(batch_norm, training=False), *NORMED, grad=(0, 1, 2))

WINDOW = {"kernel_size": (3, 2), "stride": (2, 3), "padding": (1, 0)}
layer("max_pool2d", partial(functional.max_pool2d, **WINDOW), IMAGES)
layer(
    "max_pool2d rounding up", partial(functional.max_pool2d, **WINDOW, ceil_mode=True), (2, 8, 10)
)
layer("max_pool2d float16", partial(functional.max_pool2d, **WINDOW), IMAGES, dtype=torch.float16)
layer(
    "max_pool2d with indices",
    partial(functional.max_pool2d, **WINDOW, ceil_mode=True, return_indices=True),
    (2, 4, 8, 10),
    set_up="compatible",
)
layer("avg_pool2d", partial(functional.avg_pool2d, **WINDOW, ceil_mode=True), (2, 4, 8, 10))
layer(
    "avg_pool2d unpadded", partial(functional.avg_pool2d, **WINDOW, count_include_pad=False), IMAGES
)
layer(
    "avg_pool2d with divisor", partial(functional.avg_pool2d, **WINDOW, divisor_override=5), IMAGES
)
layer("adaptive_avg_pool2d", partial(functional.adaptive_avg_pool2d, output_size=(2, 3)), IMAGES)
layer("global average", partial(functional.adaptive_avg_pool2d, output_size=1), IMAGES)

for reduction in ("none", "mean", "sum"):
    loss = partial(functional.nll_loss, ignore_index=3, reduction=reduction)
    case(f"nll_loss {reduction}", loss, (12, 5), integers(5, 12), positive(5), grad=(0,))
layer("cross_entropy", functional.cross_entropy, (12, 5), integers(5, 12))


def visible():
    """Each query sees a key."""
    return flags(2, 1, 6, 10)() | torch.eye(6, 10, dtype=torch.bool)


attention = functional.scaled_dot_product_attention
QUERY, KEYS = (2, 4, 6, 16), (2, 4, 10, 16)
layer("attention", partial(attention, scale=0.4), QUERY, KEYS, KEYS)
layer("attention with a mask", attention, QUERY, KEYS, KEYS, visible)
layer("attention causal", partial(attention, is_causal=True), *[QUERY] * 3, dtype=torch.bfloat16)
layer("attention grouped", partial(attention, enable_gqa=True), QUERY, *[(2, 2, 10, 16)] * 2)
case(
    "attention with dropout",
    lambda x, values: attention(x, x, values, dropout_p=0.2),
    torch.zeros(32, 8, 16, 8),
    torch.ones(32, 8, 16, 8),
    grad=(1,),
    summary=lambda output, gradient: (output.mean(), output.std(), gradient.std()),
    tolerance=0.05,
)


def through_tiles_of_torch_npu(x):
    torch.npu.config.allow_internal_format = True
    try:
        return torch.ops.npu.npu_format_cast(torch.ops.npu.npu_format_cast(x, 29), 2)
    finally:
        torch.npu.config.allow_internal_format = False


def through_tiles_of_dipu(x):
    from torch_dipu import NativeMemoryFormat, native_memory_format_cast

    tiled = native_memory_format_cast(x, NativeMemoryFormat.FRACTAL_NZ)
    return native_memory_format_cast(tiled, NativeMemoryFormat.ND)


case("tiles", torch.clone, (20, 40), npu=through_tiles_of_torch_npu, dipu=through_tiles_of_dipu)
