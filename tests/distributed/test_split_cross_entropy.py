"""flash-attn's cross-entropy, over a vocabulary that is split among ranks."""

import pytest
import torch
import torch.distributed as dist
from flash_attn.ops.triton.cross_entropy import cross_entropy_loss

from tests.distributed.set_ups import ON_SIM
from tests.fused.attention_reference import assert_near, draw, exact
from tests.supplied.references import cross_entropy
from tests.support.set_ups import slow, under
from torch_dipu import _C

pytestmark = [under(slow(ON_SIM)), pytest.mark.usefixtures("world")]


def test_each_rank_gets_the_whole_loss_and_its_own_gradient():
    (logits,) = draw((4, 12))
    labels = torch.tensor([3, -100, 4, 11], device="cuda")
    own = logits.chunk(3, 1)[dist.get_rank()].requires_grad_()
    got = cross_entropy_loss(own, labels, None, 0.1, 0.7, 0.01, process_group=dist.group.WORLD)
    whole = exact(logits).requires_grad_()
    wanted = cross_entropy(whole, labels, 0.1, 0.7, 0.01)
    for mine, right in zip(got, wanted, strict=True):
        assert_near(mine, right)
    got[0].sum().backward()
    wanted[0].sum().backward()
    assert_near(own.grad, whole.grad.chunk(3, 1)[dist.get_rank()])


def test_lengths_are_read_again_after_a_collective():
    lengths = torch.tensor([dist.get_rank()], device="cuda")
    assert _C.read_integers(lengths) == [dist.get_rank()]
    dist.broadcast(lengths, 2)
    assert _C.read_integers(lengths) == [2]
