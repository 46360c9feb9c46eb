"""The bytes that the staged fallback moves. It needs a vendor with no kernels."""

import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.set_ups import slow, under
from tests.vendors.sim.set_ups import THREE_DEVICES

pytestmark = under(
    THREE_DEVICES.but(DIPU_SIM_GROUPS="-kernels"), slow(THREE_DEVICES.but(DIPU_SIM_GROUPS="none"))
)

ROWS, COLUMNS = 64, 4096
ROW = 4 * COLUMNS
TABLE = torch.arange(ROWS * COLUMNS, dtype=torch.float32).view(ROWS, COLUMNS)
PICKS = 16  # The bytes of two indices.

# Each gets the table and two indices, 3 and 40. Then come the bytes that it must read and write.
CASES = {
    "read a row": (lambda x, i: x[5].cos(), 2 * ROW),
    "update a row": (lambda x, i: x[5].neg_(), 2 * ROW),
    "update far rows": (lambda x, i: x[::32].neg_(), 4 * ROW),
    "read a column": (lambda x, i: x[:, 7].neg(), 2 * 4 * ROWS),
    "fill a column": (lambda x, i: x[:, 7].fill_(1), 4 * ROWS),
    "two views": (lambda x, i: x[0].add_(x[-1]), 3 * ROW),
    "out": (lambda x, i: torch.neg(x[0], out=x[-1]), 2 * ROW),
    "broadcast": (lambda x, i: x[0, :1].expand(1000).sum(), 8),
    "item": (lambda x, i: x[9, 9].item(), 4),
    "embedding": (lambda x, i: torch.embedding(x, i), PICKS + 4 * ROW),
    "index": (lambda x, i: x[i, i], PICKS + 16),
    "take": (lambda x, i: x.take(i[:1]), 8 + 8),
    "gather": (lambda x, i: x.gather(0, i.view(2, 1)), PICKS + 16),
    "index_fill_": (lambda x, i: x.index_fill_(0, i, 0), PICKS + 4 * ROW),
    "converting upload": (lambda x, i: x[3].copy_(torch.ones(1, dtype=torch.int8)), ROW),
}


@pytest.mark.parametrize(("work", "needed"), CASES.values(), ids=CASES)
def test_op_moves_only_what_it_reads_and_writes(work, needed, tmp_path):
    on_cpu, indices = TABLE.clone(), torch.tensor([3, 40])
    table, on_device = TABLE.cuda(), indices.cuda()
    with torch.autograd.profiler.profile(use_device="cuda", use_kineto=True) as profile:
        result = work(table, on_device)
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert 0 < sum(each.get("args", {}).get("bytes", 0) for each in events) <= needed
    torch.testing.assert_close(result, work(on_cpu, indices), check_device=False)
    assert torch.equal(table.cpu(), on_cpu)


def along(dim, index, x):
    """The index, spread over a tensor that is as large as `x` in the other dimensions."""
    shape = [len(index) if each == dim % x.dim() else size for each, size in enumerate(x.shape)]
    lined_up = index.view([-1 if each == dim % x.dim() else 1 for each in range(x.dim())])
    return lined_up.expand(shape)


def slot(dim, index, x):
    return (slice(None),) * (dim % x.dim()) + (index,)


INDEXED = [
    lambda x, dim, i: x.index_select(dim, i),
    lambda x, dim, i: x.index_fill_(dim, i - x.size(dim), -1),
    lambda x, dim, i: x.index_add_(dim, i, x.index_select(dim, i)),
    lambda x, dim, i: x.index_copy_(dim, i.unique(), -x.index_select(dim, i.unique())),
    lambda x, dim, i: x.gather(dim, along(dim, i, x)),
    lambda x, dim, i: x.gather(dim, along(dim, i, x).contiguous()[:1]),
    lambda x, dim, i: x.scatter_(dim, along(dim, i, x), -1),
    lambda x, dim, i: x.scatter_add_(dim, along(dim, i, x).contiguous(), along(dim, i, x).float()),
    lambda x, dim, i: x.take(-1 - i),
    lambda x, dim, i: x.put_(i, i.float(), accumulate=True),
    lambda x, dim, i: x[slot(dim, i - x.size(dim), x)],
    lambda x, dim, i: x.__setitem__(slot(dim, i, x), -1),
    lambda x, dim, i: x[x % 3 == 0],
    lambda x, dim, i: x.index_put_((x % 3 == 0,), x.new_ones(()), accumulate=True),
]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.data(), st.sampled_from(INDEXED), st.lists(st.integers(1, 4), min_size=1, max_size=3))
def test_indexed_ops_agree_with_the_cpu_on_any_view(data, op, shape):
    """Some strides are so long that nothing is read together with its neighbour."""
    strides, step = [0] * len(shape), 1
    for axis in data.draw(st.permutations(range(len(shape)))):
        strides[axis] = step = step * data.draw(st.sampled_from([1, 2])) + data.draw(
            st.sampled_from([0, 1500])
        )
        step *= shape[axis]
    dim = data.draw(st.integers(-len(shape), len(shape) - 1))
    index = torch.tensor(data.draw(st.lists(st.integers(0, shape[dim] - 1), min_size=1)))
    first = data.draw(st.integers(0, 1000))  # So that a stale buffer holds other values.

    def run(device):
        storage = (torch.arange(step + 5.0) + first).to(device)
        return op(storage.as_strided(shape, strides, 5), dim, index.to(device)), storage

    torch.testing.assert_close(run("cuda"), run("cpu"), check_device=False, rtol=0, atol=0)


def test_out_with_gaps_never_gets_stale_bytes_of_the_host():
    """The CPU's kernel ignores the strides of `out`, and so misses half of its elements."""
    out = torch.full((2000,), 5.0, device="cuda")[::2]
    torch.narrow_copy(torch.ones(1000, device="cuda"), 0, 0, 1000, out=out)
    assert set(out.tolist()) <= {1, 5}


def test_index_out_of_range_raises_and_writes_nothing():
    table = TABLE.cuda()
    with pytest.raises(IndexError, match="out of bounds"):
        table.index_fill_(0, torch.tensor([0, ROWS], device="cuda"), -1)
    assert torch.equal(table.cpu(), TABLE)


def test_write_with_more_indices_than_are_moved_apart():
    storage, index = torch.zeros(100_000, device="cuda"), torch.arange(0, 100_000, 2).cuda()
    assert torch.equal(storage.index_fill_(0, index, 1).cpu(), (torch.arange(100_000.0) + 1) % 2)
