"""How many aclnn calls common work takes, and the ops that are supplied whole to keep that low."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from tests.kernels.support import by_kernel, routed, ulps
from tests.support.set_ups import under
from tests.vendors.ascend.controls import counted_calls, fail_next
from tests.vendors.ascend.set_ups import ASCEND

pytestmark = under(ASCEND)

FLOATS = [torch.float32, torch.float16, torch.bfloat16]


def launches_in(work):
    with counted_calls() as calls:
        work()
    return sum(n for name, n in calls.items() if name.startswith("aclnn") and name[-4:] != "Size")


def launches_with_gradient(function, x):
    incoming = torch.ones_like(function(x.requires_grad_()))
    return launches_in(lambda: torch.autograd.grad(function(x), x, incoming))


ONE_CALL = {
    "mixed dtypes": lambda x, i: x.view(torch.bfloat16)[:, ::2] + x,
    "a mask as a factor": lambda x, i: x * x.view(torch.bool)[:, ::4],
    "integers and a number": lambda x, i: i + 1,
    "integers from a number": lambda x, i: 7 - i,
    "integers times a fraction": lambda x, i: i * 2.5,
    "bits and a number": lambda x, i: i & 6,
    "a whole quotient": lambda x, i: i // 3,
    "a remainder": lambda x, i: i % 3,
    "a power of a number": lambda x, i: 3**x,
    "a sine of integers": lambda x, i: i.sin(),
    "a count of flags": lambda x, i: x.view(torch.bool).cumsum(1),
    "halves": lambda x, i: torch.arange(2.5, -1, -0.5, device="cuda"),
    "a batch of products": lambda x, i: torch.baddbmm(x[0], x[None], x[None]),
    "columns": lambda x, i: x[:, i],
    "set columns": lambda x, i: x.__setitem__((slice(None), i), x.new_empty(4, 4)),
    "copied columns": lambda x, i: x.index_copy_(1, i, x.new_empty(4, 4)),
    "embedding": lambda x, i: F.embedding(i, x),
    "gather by a repeated index": lambda x, i: x.gather(0, i[:, None].expand(4, 4)),
    "batch norm in evaluation": lambda x, i: F.batch_norm(x, x[0], x[1]),
}


@pytest.mark.parametrize("name", ONE_CALL)
def test_it_takes_one_call(name):
    x, indices = torch.ones(4, 4).cuda(), torch.tensor([2, 0, 3, 1]).cuda()
    assert launches_in(partial(ONE_CALL[name], x, indices)) == 1


def test_a_mask_is_counted_once():
    x, mask = torch.arange(6.0).cuda(), torch.tensor([True, False] * 3).cuda()
    chosen, launches = routed(lambda: x[mask])
    assert chosen.tolist() == [0, 2, 4] and launches.count(("kernel", "cumsum")) == 1


def test_a_declined_op_that_aten_makes_of_its_out_form_does_not_call_itself():
    x = torch.arange(4).cuda()
    for _ in range(2):  # The second call follows the first one's plan.
        assert (
            torch.nan_to_num(x, out=x.clone()).tolist() == x.nan_to_num().tolist() == [0, 1, 2, 3]
        )


def block():
    torch.manual_seed(0)
    return nn.Sequential(nn.BatchNorm2d(3), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_batch_norm_and_max_pool_take_a_call_each_way_under_autocast(layout, dtype):
    x, model = torch.randn(2, 3, 6, 7).to("cuda", dtype, memory_format=layout), block().cuda()
    with torch.autocast("cuda"):
        # ReLU takes two more, and the count of batches one.
        assert launches_with_gradient(model, x) == 7
    assert torch.autograd.grad(model(x).sum(), x)[0].stride() == x.stride()


def penalized(model, x):
    (slope,) = torch.autograd.grad(model(x.requires_grad_()).square().sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), [x, *model.parameters()])


def batched(model, x):
    output = model(x.requires_grad_())
    incoming = torch.stack([output.detach(), output.detach().sin()])
    return torch.autograd.grad(output, x, incoming, is_grads_batched=True)


def refused(model, x):
    output = model(x.requires_grad_())
    if x.is_cuda:
        fail_next("aclnnBatchNormBackwardGetWorkspaceSize", 161002)
    return torch.autograd.grad(output, [x, *model.parameters()], output.detach())


@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize("gradients", [penalized, batched, refused])
def test_parts_give_what_the_whole_backward_cannot(gradients, is_training):
    model = nn.Sequential(*block(), nn.BatchNorm2d(3), nn.PReLU(3)).train(is_training)
    moved, x = copy.deepcopy(model).cuda(), torch.randn(4, 3, 5, 6)
    got, expected = gradients(moved, x.cuda()), gradients(model, x)
    torch.testing.assert_close(got, expected, check_device=False, rtol=1e-4, atol=1e-3)
    torch.testing.assert_close(moved.state_dict(), model.state_dict(), check_device=False)


def test_a_weight_that_was_made_from_the_input_is_not_counted_twice():
    def gradient(x):
        output = F.prelu(x.requires_grad_(), x.mean(0))
        return torch.autograd.grad(output.sum(), x, create_graph=True)

    x = torch.linspace(-2, 1, 12).view(4, 3)
    torch.testing.assert_close(gradient(x.cuda()), gradient(x), check_device=False)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("chance", [0.1, 0.25, 0.5])
def test_dropout_is_rounded_once(chance, dtype):
    torch.manual_seed(0)
    x = (torch.rand(30, 40) + 0.5).to(dtype).t()
    moved = x.cuda().requires_grad_()
    output = by_kernel(lambda: F.dropout(moved, chance))
    exact = x.double() * (output.cpu() != 0) / (1 - chance)
    assert output.stride() == x.stride()
    for got in (output.detach(), *torch.autograd.grad(output, moved, moved.detach())):
        assert ulps(got.cpu(), exact).max() <= (2 if dtype == torch.float32 else 0.51)
    is_direct = dtype == torch.float32 or chance == 0.5
    assert launches_with_gradient(partial(F.dropout, p=chance), moved) == (3 if is_direct else 5)


def test_dropout_drops_the_same_elements_whole_and_in_parts():
    x = torch.ones(300, device="cuda", requires_grad=True)
    torch.manual_seed(0)
    whole = F.dropout(x, 0.3)
    torch.manual_seed(0)
    with FlopCounterMode(display=False):
        in_parts = F.dropout(x, 0.3)
    assert in_parts.grad_fn.name() != whole.grad_fn.name() and torch.equal(in_parts, whole)
    assert torch.equal(torch.autograd.grad(in_parts.sum(), x)[0], whole)
    assert F.dropout(x, 0.3, training=False) is F.dropout(x, 0.0) is x


def test_dropout_has_second_and_batched_derivatives():
    x = torch.ones(300, device="cuda", requires_grad=True)
    factors = F.dropout(x, 0.5)
    (slope,) = torch.autograd.grad(factors.square().sum(), x, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), x, retain_graph=True)
    assert torch.equal(curvature, 2 * factors**2)
    (rows,) = torch.autograd.grad(factors, x, x.new_ones(2, 300), is_grads_batched=True)
    assert torch.equal(rows, factors.expand(2, -1))
