"""What nn.MultiheadAttention and nn.TransformerEncoderLayer call in inference."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from torch_dipu._compose.book import require
from torch_dipu._compose.recipes.self_checked import self_checked

aten = torch.ops.aten
# The other types of mask have the sizes of the scores, or of their last two dimensions.
_MASK_OF_PADDED_KEYS = 1


def _by_heads(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


@self_checked(aten._transform_bias_rescale_qkv)
def _split_into_heads(packed: Tensor, bias: Tensor, heads: int) -> tuple[Tensor, ...]:
    require(packed.dim() == 3 and bias.shape == packed.shape[2:] and bias.numel() % 3 == 0)
    query, key, value = (_by_heads(each, heads) for each in (packed + bias).chunk(3, -1))
    return query / math.sqrt(query.shape[-1]), key, value


@self_checked(aten._native_multi_head_attention, mixes=True)
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None,
    gives_weights: bool,
    averages_weights: bool,
    mask_type: int | None,
) -> tuple[Tensor, Tensor | None]:
    require(query.dim() == 3 and query.shape == key.shape == value.shape and query.numel() > 0)
    require(query.shape[2] == width and heads > 0 and width % heads == 0)
    require(in_weight.shape == (3 * width, width) and in_bias.shape == (3 * width,))
    inputs = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    query, key, value = (_by_heads(functional.linear(*each), heads) for each in inputs)
    scores = (query / math.sqrt(width // heads)) @ key.mT
    if mask is not None:
        batch, _, length, _ = scores.shape
        shapes = {0: (length, length), _MASK_OF_PADDED_KEYS: (batch, length), 2: scores.shape}
        require(mask_type is not None and mask.shape in (shapes.get(mask_type), scores.shape))
        is_by_keys = mask_type == _MASK_OF_PADDED_KEYS and mask.dim() == 2
        scores.masked_fill_((mask[:, None, None] if is_by_keys else mask).bool(), -math.inf)
    weights = scores.softmax(-1)
    out = functional.linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not gives_weights:
        return out, None
    return out, weights.mean(1) if averages_weights else weights


@self_checked(aten._transformer_encoder_layer_fwd, mixes=True)
def _encode(
    x: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    uses_gelu: bool,
    normalizes_first: bool,
    epsilon: float,
    first_scale: Tensor,
    first_shift: Tensor,
    second_scale: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None,
    mask_type: int | None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        projections = in_weight, in_bias, out_weight, out_bias
        return _attend(x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        x = functional.linear(x, up_weight, up_bias)
        return functional.linear(aten.gelu(x) if uses_gelu else x.relu(), down_weight, down_bias)

    blocks = (attend, first_scale, first_shift), (feed_forward, second_scale, second_shift)
    for block, scale, shift in blocks:
        if normalizes_first:
            x = x + block(functional.layer_norm(x, [width], scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], scale, shift, epsilon)
    return x
