"""Reads and writes by index or by mask, and embeddings."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import torch_dipu
from tests.composed.support import ASCEND, BASIC, assert_entry_passes, judged
from tests.support.set_ups import slow, under

pytestmark = under(BASIC, slow(ASCEND))
DTYPES = [torch.float32, torch.bfloat16]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).cuda()


def whole(low, high, *shape):
    return torch.randint(low, high, shape).cuda()


def as_given(x):
    return x


def transposed(x):
    return x.transpose(0, 2).contiguous().transpose(0, 2)


def with_gaps(x):
    return x.repeat_interleave(2, 1)[:, ::2]


@pytest.mark.parametrize("layout", [as_given, transposed, with_gaps])
def test_advanced_indexing_in_any_dimensions(layout):
    table = layout(normal(4, 5, 6))
    choices = [torch.tensor([[0], [-1]]), torch.tensor([1, -2, 2]).int(), torch.tensor(-3)]
    for is_indexed in list(itertools.product([False, True], repeat=3))[1:]:
        indices = [i.cuda() if used else None for i, used in zip(choices, is_indexed, strict=True)]
        with judged():
            chosen = torch.ops.aten.index(table, indices)
            torch.ops.aten.index_put_(table, indices, chosen + 1)
            torch.ops.aten.index_put_(table, indices, chosen, True)


def test_masks_and_indices_from_the_cpu():
    table, mask = normal(4, 5, 6), normal(5, 6) > 0
    with judged():
        table[:, mask] = table[:, mask] * 2
        table[:, mask] = 7
        table[[0, 2], :, torch.tensor([1, 1])] = 3
        table[torch.tensor([True, False, True, True])]
        table.masked_scatter(mask, table.masked_select(mask) + 1)


def test_complex_tables():
    table, index = torch.randn(5, 3, dtype=torch.complex64), torch.tensor([4, 0, 4, -2])

    def run(table, index):
        table = table.clone().requires_grad_()
        chosen = torch.cat([table[index].flip(1), table.index_select(0, index.abs()).roll(1, 0)])
        return chosen, torch.autograd.grad(chosen, table, chosen.detach())

    with torch_dipu.record_fallbacks() as report:
        ours = run(table.cuda(), index.cuda())
    assert not report
    torch.testing.assert_close(ours, run(table, index), check_device=False)


def test_a_result_by_mask_follows_each_mask():
    values = torch.arange(6.0)
    on_device = values.cuda()
    with torch_dipu.record_fallbacks() as report:
        for limit in (0, 4, 2, 0):
            assert on_device[on_device < limit].tolist() == values[values < limit].tolist()
            assert torch.equal((on_device < limit).nonzero().cpu(), (values < limit).nonzero())
    assert not report


@pytest.mark.parametrize("dtype", [*DTYPES, torch.int64])
@pytest.mark.parametrize("how", ["sum", "prod", "mean", "amax", "amin"])
@pytest.mark.parametrize("rows", [3, 200])
def test_scatter_reduce(dtype, how, rows):
    table, values = normal(rows, 4).mul(3).to(dtype), normal(13, 5).mul(3).to(dtype)
    if dtype.is_floating_point:
        values[4, 1] = torch.nan
    for index, includes_self in itertools.product(
        [whole(0, 3, 13, 3), whole(0, 3, 13, 1).expand(13, 4)], [False, True]
    ):
        with judged():
            table.clone().scatter_reduce_(0, index, values, how, include_self=includes_self)


@pytest.mark.parametrize("rows", [2, 10_000])
def test_16_bit_sums_are_rounded_once(rows):
    index, ones = whole(0, 1, 1000), torch.ones(1000, 3, dtype=torch.bfloat16, device="cuda")
    table = ones.new_zeros(rows, 3)
    with torch_dipu.record_fallbacks() as report:
        sums = [table.index_add(0, index, ones), table.clone().put_(index, ones[:, 0], True)]
    assert not report
    assert [each[0, 0].item() for each in sums] == [1000, 1000]  # Step by step, they stop at 256.


UPDATES = {
    "index_add_": lambda table, at, rows: table.index_add_(0, at, rows, alpha=0.3),
    "index_copy_": lambda table, at, rows: table.index_copy_(0, at, rows),
    "index_fill_": lambda table, at, rows: table.index_fill_(0, at, 0.3),
    "index_put_": lambda table, at, rows: table.index_put_((at,), rows, accumulate=True),
    "index_reduce_": lambda table, at, rows: table.index_reduce_(0, at, rows, "mean"),
    "put_": lambda table, at, rows: table.put_(at, rows[:, 0], accumulate=True),
    "cache": lambda table, at, rows: table.view(8, 4, -1, 64).__setitem__(
        (at, slice(None), at), rows.unsqueeze(1)
    ),
    "renorm": lambda table, at, rows: torch.embedding_renorm_(table, at, 0.5, 2.0),
}


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", UPDATES)
def test_an_update_copies_no_table(name, dtype):
    table = torch.ones(16_384, 64, dtype=dtype, device="cuda")
    at, rows = torch.tensor([5, 1, 7]).cuda(), normal(3, 64, dtype=dtype)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with torch_dipu.record_fallbacks() as report:
        UPDATES[name](table, at, rows)
    assert not report
    assert torch.cuda.max_memory_allocated() - before < table.nbytes // 16
    expected = torch.ones(table.shape)
    UPDATES[name](expected, at.cpu(), rows.cpu().float())
    assert torch.allclose(table.cpu().float(), expected, rtol=2**-7)


def _bag(table, indices, offsets):
    return F.embedding_bag(indices, table, offsets, mode="sum")


OUT_OF_RANGE = {
    "into the next row": (lambda x, i: x[i.new_zeros(1), i], 3, 4),
    "twice around": (lambda x, i: x[i], -3, -4),
    "a write with gaps": (lambda x, i: x[:, :2].index_put_((i * 0, i), x[0, 0] + 1), 1, 2),
    "index_select": (lambda x, i: x.index_select(0, i), 2, -1),
    "index_add": (lambda x, i: x.half().index_add(0, i, x[:1].half()), 2, -1),
    "take": (lambda x, i: x.take(i), -12, -13),
    "too short a source": (lambda x, i: x.masked_scatter(x < i, x[0]), 4, 5),
    "output_size": (lambda x, i: torch.repeat_interleave(i, output_size=2), 2, 1),
    "a first offset": (lambda x, i: _bag(x, i.new_zeros(2), i), 0, 1),
}


@under(BASIC)
@pytest.mark.parametrize("name", OUT_OF_RANGE)
def test_a_plan_refuses_an_index_out_of_range(name):
    run, good, bad = OUT_OF_RANGE[name]
    table = torch.arange(12.0).view(3, 4).cuda()
    with torch_dipu.record_fallbacks() as report:
        run(table, torch.tensor([good]).cuda())
    assert not report
    with pytest.raises((IndexError, RuntimeError), match="out of bounds"):
        run(table, torch.tensor([bad]).cuda()).cpu()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [7, 500])
def test_embedding_gradient(dtype, rows):
    table, indices = normal(rows, 8, dtype=dtype).requires_grad_(), whole(0, 7, 4, 25)
    with judged():
        for scales in (False, True):
            looked_up = F.embedding(indices, table, padding_idx=2, scale_grad_by_freq=scales)
            looked_up.backward(looked_up.detach() + 1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_in_pieces(monkeypatch, dtype, mode):
    monkeypatch.setattr("torch_dipu._compose.recipes.embeddings._PIECE", 1)
    indices, offsets = torch.randint(0, 9, (40,)), torch.tensor([0, 0, 7, 8, 31, 40, 40])
    given = [torch.randn(100, 6).to(dtype), torch.randn(40).to(dtype)][: 1 + (mode == "sum")]

    def results(device, dtype):
        table, *weights = leaves = [x.to(device, dtype).requires_grad_() for x in given]
        bags = F.embedding_bag(
            indices.to(device),
            table,
            offsets.to(device),
            mode=mode,
            per_sample_weights=weights[0] if weights else None,
            include_last_offset=True,
            padding_idx=3,
        )
        return [bags, *torch.autograd.grad(bags, leaves, given[0][:6].to(device, dtype))]

    with torch_dipu.record_fallbacks() as report:
        ours = results("cuda", dtype)
    assert not report
    for one, exact in zip(ours, results("cpu", torch.float64), strict=True):
        torch.testing.assert_close(one.cpu(), exact.to(dtype))


def test_no_wait_where_cuda_has_none():
    x, index, offsets = normal(6, 4), whole(0, 4, 6), torch.tensor([0, 2]).cuda()
    mask, counts = x > 0, torch.tensor([2, 0, 4]).cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch_dipu.record_fallbacks() as report:
            x[index, index] = x[0, 0] + 1
            x[mask] = 5
            x.index_add(0, index, x, alpha=0.3).index_fill(1, index, 9).masked_scatter(mask, x)
            mask.nonzero_static(size=5)
            torch.repeat_interleave(counts, output_size=6)
            torch.histc(index.int(), 4, 0, 3)
            torch.bucketize(x, x[0].sort()[0])
            x.nanmedian(0), x.median(), x.mode(), x.flip(0).roll(1)
            F.embedding_bag(index, x, offsets, mode="max")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not report


ENTRIES = """__getitem__ _segment_reduce.lengths arange bucketize cat flip gather histogramdd
index_add index_copy index_fill index_put index_select kthvalue linspace masked_scatter
masked_select narrow_copy nn.functional.embedding nn.functional.embedding_bag
nn.functional.max_unpool2d nn.functional.pad.reflect nonzero_static put roll scatter scatter_add
searchsorted sort take tril unfold unique"""


@under(slow(BASIC))
@pytest.mark.parametrize("name", ENTRIES.split())
def test_samples_and_errors(name):
    assert_entry_passes(name, torch.float32)
