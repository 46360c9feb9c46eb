"""Values for `op`, and the op of flash attention, which programs name in their lists of ops."""

import torch
from torch import Tensor

from torch_dipu._fused.attention_call import Layout
from torch_dipu._supplied.attention import attend, draw_seed
from torch_dipu._supplied.flash import scoring_of
from xformers.ops.fmha.common import AttentionBwOpBase, AttentionFwOpBase


def _flash_fwd(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    seqused_k: Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    p: float,
    softmax_scale: float,
    is_causal: bool,
    window_left: int,
    window_right: int,
    return_softmax: bool,
    block_tables: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    scoring = scoring_of(query, softmax_scale, is_causal, (window_left, window_right), 0.0, p)
    layout = Layout(cu_seqlens_q, None, cu_seqlens_k, seqused_k, block_table=block_tables)
    q, k, v = (each[None] if each.dim() == 3 else each for each in (query, key, value))
    seed = draw_seed(p, q)
    output, totals = attend(q, k, v, scoring, layout, seed=seed, wants_logsumexp=True)
    state = q.new_zeros(2, dtype=torch.int64) if seed is None else seed.repeat(2)
    return (output[0], totals[0], state) if query.dim() == 3 else (output, totals, state)


_library = torch.library.Library("xformers_flash", "FRAGMENT")
if not hasattr(torch.ops.xformers_flash, "flash_fwd"):  # A module may be imported anew.
    _library.define("flash_fwd" + torch.library.infer_schema(_flash_fwd, mutates_args=()))
    _library.impl("flash_fwd", _flash_fwd, "CompositeImplicitAutograd")


class FwOp(AttentionFwOpBase):
    NAME = "fa2F"
    OPERATOR = torch.ops.xformers_flash.flash_fwd


class BwOp(AttentionBwOpBase):
    NAME = "fa2B"
