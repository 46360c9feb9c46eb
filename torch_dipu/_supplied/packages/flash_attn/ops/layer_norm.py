"""Layer norm, with dropout and a residual."""

import functools

from torch import Tensor

from flash_attn.ops import _dropout_add
from torch_dipu._supplied.norms import normalize

dropout_add_layer_norm = functools.partial(_dropout_add.dropout_add_norm, False)
dropout_add_layer_norm_parallel_residual = functools.partial(
    _dropout_add.dropout_add_norm_parallel_residual, False
)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None, epsilon: float) -> Tensor:
    return normalize(x, weight, bias, epsilon, is_rms=False).to(x.dtype)


class DropoutAddLayerNorm(_dropout_add.DropoutAddNorm):
    _is_rms = False
