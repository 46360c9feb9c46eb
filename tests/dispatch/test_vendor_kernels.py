"""Each way to a vendor's kernel, on the vendor of tests/support/vendors/kernels.c."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.kernels.support import by_kernel, routed
from tests.support.processes import forked_code
from tests.support.set_ups import HOST, on_vendor, slow, under

KERNELS = on_vendor("kernels")
pytestmark = under(KERNELS, slow(KERNELS.but(OMP_NUM_THREADS=2)))


def numbers(*sizes, device="cuda"):
    return torch.arange(float(torch.Size(sizes).numel())).view(sizes).to(device)


def test_structured_op_gets_its_result_allocated_in_every_form():
    x, row, wanted = numbers(2, 3), numbers(3), [[0, 0, 0], [3, 3, 3]]
    assert by_kernel(lambda: x - row).tolist() == wanted
    for out in (numbers(2, 3), numbers(0), numbers(3, 2).t()):
        result, launches = routed(lambda out=out: torch.sub(x, row, out=out))
        assert result is out
        assert (launches[0], out.tolist()) == (("kernel", "sub.out"), wanted)
    assert routed(lambda: x.sub_(row))[1] == [("kernel", "sub_.Tensor")]
    assert (x.tolist(), x._version) == (wanted, 1)


def test_structured_op_raises_pytorchs_errors():
    x = numbers(2, 3)
    with pytest.raises(RuntimeError, match="must match the size"):
        x - numbers(2)
    with pytest.raises(RuntimeError, match="doesn't match the broadcast shape"):
        numbers(3).sub_(x)
    with pytest.raises(RuntimeError, match="single memory location"):
        x.view(6)[1:].sub_(x.view(6)[:-1])
    with pytest.raises(RuntimeError, match="same device"):
        x - numbers(3, device="cuda:1")


def test_structured_op_is_planned_inside_a_dispatch_mode():
    class PassOn(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            return op(*args, **(kwargs or {}))

    x, row = numbers(2, 3), numbers(3)
    with PassOn():
        result = by_kernel(lambda: x - row)
    assert result.tolist() == [[0, 0, 0], [3, 3, 3]]


def test_structured_op_keeps_its_gradient():
    x = numbers(3).requires_grad_()
    by_kernel(lambda: x - x.detach()).backward(numbers(3))
    assert x.grad.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "make", [lambda: numbers(3, 2).t(), lambda: numbers(3).double(), lambda: numbers(3)._neg_view()]
)
def test_declined_call_gives_the_right_values(make):
    x = make()
    assert torch.equal((x - x[..., :3] * 2).cpu(), -x.cpu())


def test_kernel_allocates_its_result_and_gives_its_workspace_back():
    x, before = numbers(4), torch.cuda.memory_allocated()
    assert by_kernel(lambda: x.flip(0)).tolist() == [3, 2, 1, 0]
    assert torch.cuda.memory_allocated() == before


def test_kernel_that_a_device_lacks_falls_back_there():
    x = numbers(4, device="cuda:1")
    assert routed(lambda: x.flip(0))[1] == [("fallback", "flip")]


def test_kernel_returns_a_number():
    x = numbers(4)[3]
    assert by_kernel(x.item) == 3


def test_random_kernel_advances_the_generator_it_was_given():
    x, generator = numbers(2), torch.Generator("cuda").manual_seed(9)
    torch.cuda.manual_seed(7)
    draws = [
        by_kernel(lambda g=g: x.uniform_(generator=g)).tolist() for g in (None, generator, None)
    ]
    assert draws == [[7, 0], [9, 0], [7, 4]]


@pytest.mark.parametrize(
    ("flaw", "error", "message"),
    [
        ("FAIL", RuntimeError, "kernels could not run aten::sub.Tensor: the ALU is on fire"),
        ("GREEDY", torch.OutOfMemoryError, "out of memory"),
        ("FORGET", RuntimeError, "aten::flip gave no result 0"),
        ("STRAY", RuntimeError, "asked for result 1"),
    ],
)
def test_failure_reaches_python_and_leaks_nothing(flaw, error, message, monkeypatch):
    x, before = numbers(4), torch.cuda.memory_allocated()
    monkeypatch.setenv(f"TEST_KERNELS_{flaw}", "1")
    with pytest.raises(error, match=message):
        (x - x).flip(0)
    assert torch.cuda.memory_allocated() == before


def test_list_op_with_two_kernels_keeps_its_gradient():
    x = numbers(3).requires_grad_()
    y = x.clone()
    assert routed(lambda: torch._foreach_neg_([y]))[1] == [("kernel", "_foreach_neg_")]
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([0, -1, -2], [-1, -1, -1])


def test_composite_runs_whole_and_its_backward_gets_the_state():
    x, gradient = numbers(3).requires_grad_(), numbers(3)
    y, forward = routed(x.square)
    (to_x,), backward = routed(lambda: torch.autograd.grad(y, x, gradient))
    assert forward == backward == [("kernel", "square")]
    assert (y.tolist(), to_x.tolist()) == ([0, 1, 4], [0, 2, 8])
    with torch.inference_mode():
        assert by_kernel(gradient.square).tolist() == [0, 1, 4]


def test_composite_frees_its_state_and_notices_a_changed_input():
    x, before = numbers(3).requires_grad_(), torch.cuda.memory_allocated()
    middle = x.clone()
    y = middle.square()
    middle.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
    del middle, y
    assert torch.cuda.memory_allocated() == before


def test_composite_has_the_second_derivative_of_its_parts():
    x = numbers(3).requires_grad_()
    (slope,) = torch.autograd.grad(x.square().sum(), x, create_graph=True)
    assert slope.tolist() == [0, 2, 4]
    assert torch.autograd.grad(slope.sum(), x)[0].tolist() == [2, 2, 2]


def test_composite_whose_inputs_need_no_gradient_in_this_pass():
    x = numbers(3).requires_grad_()
    y = x.square()
    y.sum().backward(inputs=[y])
    assert x.grad is None and y.grad.tolist() == [1, 1, 1]


def test_composite_has_the_batched_gradients_of_its_parts():
    x = numbers(3).requires_grad_()
    (rows,) = torch.autograd.grad(x.square(), x, numbers(2, 3), is_grads_batched=True)
    assert rows.tolist() == [[0, 2, 8], [0, 8, 20]]


def test_declined_composite_decomposes_on_the_device():
    x = numbers(3).double().requires_grad_()
    y, launches = routed(x.square)
    assert launches == [("fallback", "pow.Tensor_Scalar")]
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [0, 2, 4]


def test_composite_without_a_backward_is_whole_only_without_gradients():
    attend, x = torch.nn.functional.scaled_dot_product_attention, numbers(1, 2, 1, 4)
    assert torch.equal(by_kernel(lambda: attend(x, x, x)), x)
    attend(x, x, x.requires_grad_()).sum().backward()
    torch.testing.assert_close(x.grad, torch.ones_like(x))


def test_modes_and_transforms_see_the_parts_of_a_composite():
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(str(func))
            return func(*args, **(kwargs or {}))

    seen, x = [], numbers(3)
    with Watch():
        x.square()
    assert seen == ["aten.pow.Tensor_Scalar"]
    assert torch.vmap(torch.func.grad(torch.square))(x).tolist() == [0, 2, 4]
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x, x).square()
        assert torch.autograd.forward_ad.unpack_dual(dual).tangent.tolist() == [0, 2, 8]


@under(HOST)
def test_unusable_kernels_are_named():
    said = forked_code("import torch_dipu", **KERNELS.variables()).stderr
    unused = [line for line in said.splitlines() if "is not used" in line]
    assert len(unused) == 3
    assert "aten::roll" in unused[0]
    assert "written for `aten::roll(Tensor self, int shift) -> Tensor`" in unused[0]
    assert "aten::levitate of vendor kernels is not used: this PyTorch has no such op" in unused[1]
    assert "no kernel can return a view" in unused[2]


@under(HOST)
def test_this_pytorch_has_the_schema_of_every_built_in_kernel():
    assert "is not used" not in forked_code("import torch_dipu").stderr
