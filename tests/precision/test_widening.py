"""Computing in float32 shows in the values and nowhere else."""

import re
from pathlib import Path

import pytest
import torch
from torch.nn import functional

SIGNALLING_NAN = 0x7D01  # In float16. A trip through float32 makes it quiet.


def halves(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)).half().cuda()


def on_device(*values):
    return torch.tensor(values, device="cuda")


def test_in_place_and_out_return_their_own_tensors_and_skip_gaps():
    memory = torch.zeros(4, 6, dtype=torch.float16, device="cuda")
    view = memory[:, ::2]
    assert view.add_(1e-1).is_set_to(view)
    assert torch.pow(view, 0.5, out=view) is view
    assert memory[0].tolist() == pytest.approx([0.1**0.5, 0] * 3, rel=1e-3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.pow(0.3),
        lambda x: x[..., ::2] + 0.3,
        lambda x: x[:, :1].expand_as(x) * 0.3,
        lambda x: functional.avg_pool2d(x, 2),
        lambda x: torch.add(x, 0.3, out=x.new_empty(0)),
    ],
)
def test_strides_are_those_of_float32(function):
    x = halves(2, 3, 4, 6).contiguous(memory_format=torch.channels_last)
    assert function(x).stride() == function(x.float()).stride()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[1:].add_(x[:-1], alpha=0.3), "single memory location"),
        (lambda x: x[:1].expand(4, 4).add_(0.3), "single memory location"),
        (lambda x: x.index_add_(0, on_device(0, 1, 2, 3), x), "single memory location"),
        (lambda x: x @ x.float(), "same dtype"),
        (lambda x: x @ x.bfloat16(), "same dtype"),
        (lambda x: torch.mm(x, x, out=x.float()), "dtype"),
        (lambda x: x.index_add_(0, on_device(4), x[:1].clone()), "out of (range|bounds)"),
        (lambda x: x.index_add_(0, on_device(0), x[:1].float()), "same scalar type"),
        (lambda x: x.masked_fill(x > 0, 1e5), "without overflow"),
        (lambda x: x.scatter_(0, on_device([0]), 1e5), "without overflow"),
        (lambda x: x.uniform_(0, 1e5), "out of bounds"),
        (lambda x: torch.linalg.inv(x), "Low precision"),
    ],
)
def test_errors_stay(function, message):
    with pytest.raises((RuntimeError, IndexError), match=message):
        function(halves(4, 4))


def test_ops_that_depend_on_the_dtype_keep_its_meaning():
    x = on_device(0.1, float("inf")).half()
    assert (x == 0.1).tolist() == [True, False]
    assert x.nan_to_num()[1].item() == 65504
    assert torch.nextafter(x, x * 2)[0].item() == x[0].item() + 2**-14


UPDATES = {
    "index_add_": lambda x, i, ones: x.index_add_(0, i, ones),
    "index_add": lambda x, i, ones: x.index_add(0, i, ones),
    "index_add out": lambda x, i, ones: torch.index_add(x, 0, i, ones, out=x.new_empty(0)),
    "index_reduce_": lambda x, i, ones: x.index_reduce_(0, i, ones, "mean"),
    "index_put_": lambda x, i, ones: x.index_put_((i,), ones, accumulate=True),
    "put_": lambda x, i, ones: x.put_(i * x.size(1), ones[:, 0], accumulate=True),
    "scatter_add_": lambda x, i, ones: x.scatter_add_(0, i[:, None].expand_as(ones), ones),
    "scatter_": lambda x, i, ones: x.scatter_(0, i[:, None], ones),
    "scatter_reduce": lambda x, i, ones: x.scatter_reduce(0, i[:, None], ones, "sum"),
    "renorm_": lambda x, i, ones: torch.embedding_renorm_(x, i, 0.5, 2),
    "sparse add_": lambda x, i, ones: x.add_(torch.sparse_coo_tensor(i[None], ones, x.shape)),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", UPDATES)
def test_untouched_elements_keep_their_bits(name):
    table = torch.full((3, 4), SIGNALLING_NAN, dtype=torch.int16, device="cuda").view(torch.half)
    table[1] = 3
    updated = UPDATES[name](table, on_device(1, 1), halves(2, 4))
    assert updated[::2].view(torch.int16).unique().tolist() == [SIGNALLING_NAN]
    assert updated[1, 0].item() != 3


def resident_peak_bytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


LOOKUPS = {
    **{name: update for name, update in UPDATES.items() if name.endswith("_")},
    "embedding": lambda x, i, ones: functional.embedding(i, x),
    "embedding_bag": lambda x, i, ones: functional.embedding_bag(i[None], x),
    "nll_loss": lambda x, i, ones: functional.nll_loss(x.view(1 << 14, -1), i[:1].expand(1 << 14)),
    "a column": lambda x, i, ones: x.view(1 << 16, -1).index_add_(1, i[:1], x[: 1 << 16, :1] + 1),
    "trace": lambda x, i, ones: x.trace(),
}
del LOOKUPS["index_reduce_"]  # For a mean, the CPU's kernel itself counts over the whole table.


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", LOOKUPS)
def test_lookup_does_not_copy_its_table(name):
    table = torch.zeros(1 << 19, 64, dtype=torch.bfloat16, device="cuda")
    arguments = table, on_device(7, 300_000), table.new_ones(2, 64)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    torch.cuda.reset_peak_memory_stats()
    before = resident_peak_bytes(), torch.cuda.memory_allocated()
    LOOKUPS[name](*arguments)
    assert resident_peak_bytes() - before[0] < table.nbytes / 2
    assert torch.cuda.max_memory_allocated() - before[1] < table.nbytes / 100


def test_embedding_gradient_takes_no_wide_table():
    table = torch.zeros(1 << 16, 64, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    rows = functional.embedding(on_device(7, 7, 9), table)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    rows.sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 1.1 * table.nbytes
    assert table.grad[6:10, 0].tolist() == [0, 2, 0, 1]


def test_view_of_a_sparse_tensors_values_sees_an_update():
    sparse = on_device(0, 1, 2).half().to_sparse()
    values = sparse.values()
    sparse.div_(0.25)
    assert values.tolist() == [4, 8]


def test_another_librarys_kernel_sees_its_own_dtype():
    with torch.library._scoped_library("widening_test", "DEF") as library:
        library.define("itemsize(Tensor x) -> Tensor")
        library.impl("itemsize", lambda x: torch.tensor(float(x.itemsize)), "CPU")
        result = torch.ops.widening_test.itemsize(halves(2))
    assert (result.item(), result.dtype) == (2, torch.float32)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_nested_tensors_need_not_be_contiguous():
    parts = [halves(2, 3, 4), halves(2, 5, 4)]
    nested = torch.nested.nested_tensor(parts)
    attended = functional.scaled_dot_product_attention(nested, nested, nested)
    for got, part in zip(attended.unbind(), parts, strict=True):
        torch.testing.assert_close(
            got, functional.scaled_dot_product_attention(part, part, part), rtol=4e-3, atol=0
        )
    assert torch.equal(nested.transpose(1, 2).mul(0.3).unbind()[1], parts[1].transpose(0, 1) * 0.3)
    assert torch.equal(nested.mul_(0.3).unbind()[1], parts[1] * 0.3)
