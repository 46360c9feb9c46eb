"""Structured ops whose results are laid out as those of an earlier call were."""

import pytest
import torch
from torch.testing import assert_close

from tests.support.set_ups import under
from tests.vendors.ascend.controls import counted_calls, fail_next
from tests.vendors.ascend.set_ups import ASCEND

pytestmark = under(ASCEND)

# The calls of each differ in one thing that decides the result's layout or dtype.
NEARLY_ALIKE = {
    "sizes": lambda x: [x[:2] + x[0, 0, 0], x[:1] + x[0, 0, 0]],
    "strides": lambda x: [x + x[0], x.transpose(1, 3) + x[0]],
    "the other's dtype": lambda x: [x.half() * x[0].half(), x.half() * x[0]],
    "the kind of number": lambda x: [x.long() * 2, x.long() * 2.0, x.long() * True],
    "a scalar's kind": lambda x: [x.long().pow(2), x.long().pow(2.0)],
    "a tensor for a number": lambda x: [x.long() * 2.0, x.long() * torch.tensor(2.0).double()],
    "the op": lambda x: [x * x[0], x < x[0]],
    "a dimension": lambda x: [torch.cat([x, x], 0), torch.cat([x, x], 1)],
    "a list's length": lambda x: [torch.cat([x] * count) for count in (2, 3, 9)],
    "in place": lambda x: [x.clone() + x[0], x.clone().add_(x[0])],
}


@pytest.mark.parametrize("ops", NEARLY_ALIKE.values(), ids=NEARLY_ALIKE)
def test_each_result_has_the_cpus_layout_when_its_call_comes_again(ops):
    x = torch.arange(81.0).reshape(3, 3, 3, 3) % 7
    for _ in range(3):
        assert_close(ops(x.cuda()), ops(x), check_device=False, check_stride=True)


def test_the_default_dtype_and_the_device_count():
    x = torch.ones(2, 3, dtype=torch.long).cuda()
    assert [(x * 0.5).dtype for _ in range(2)] == [torch.float32] * 2
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert (x * 0.5).dtype == torch.bfloat16
    finally:
        torch.set_default_dtype(torch.float32)
    assert (x.to("cuda:1") * 0.5).device.index == 1


def test_a_bad_call_is_refused_after_a_good_one_like_it():
    x = torch.ones(2, 3).cuda()
    emptied = x.clone()
    emptied.untyped_storage().resize_(0)
    for _ in range(2):
        x + x[0], x.char().pow(2)
    for other in (x[0].cpu(), x[0].to("cuda:1")):
        with pytest.raises(RuntimeError, match="same device"):
            x + other
    with pytest.raises(RuntimeError, match="negative integer powers"):
        x.char().pow(-2)
    with pytest.raises(RuntimeError):
        emptied + x[0]
    assert (x + x[0]._neg_view()).sum().item() == 0


def test_a_known_call_that_the_kernel_declines_is_not_offered_again():
    x = torch.ones(2, 2).cuda()
    x @ x
    fail_next("aclnnMm", 561000)
    with counted_calls() as calls:
        assert (x @ x).tolist() == [[2, 2], [2, 2]]
    assert calls["aclnnMm"] == 1
