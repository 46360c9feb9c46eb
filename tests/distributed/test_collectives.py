"""The values and the errors of every collective and of sends and receives."""

import functools
import math
import operator

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp

import torch_dipu
from tests.distributed.set_ups import FOR_CALLS, IN_OTHER_MODES
from tests.distributed.support import (
    DEVICE,
    NEXT,
    PREVIOUS,
    RANK,
    RANKS,
    SIZE,
    VENDOR,
    blank,
    mine,
    same,
    total,
    values,
)
from tests.support.set_ups import exhaustive, under

pytestmark = [
    under(*FOR_CALLS, *map(exhaustive, IN_OTHER_MODES)),
    pytest.mark.usefixtures("world"),
    pytest.mark.filterwarnings("ignore::FutureWarning"),
]

ROOT = SIZE - 1
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.float8_e4m3fn]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
INTEGERS += [torch.uint16, torch.uint32, torch.uint64]
ARITHMETIC = {"SUM": sum, "PRODUCT": math.prod, "MIN": min, "MAX": max}
BITWISE = {
    name: functools.partial(functools.reduce, op)
    for name, op in [("BAND", operator.and_), ("BOR", operator.or_), ("BXOR", operator.xor)]
}


def reductions_of(rows, op, dtype):
    """What each way of reducing gives this rank, and the part of the whole that it should be."""
    own = torch.tensor(rows[RANK], dtype=dtype)
    share = len(own) // SIZE
    everywhere, at_root, source = (own.to(DEVICE) for _ in range(3))
    piece, listed = blank(share, dtype=dtype), blank(share, dtype=dtype)
    dist.all_reduce(everywhere, op)
    dist.reduce(at_root, ROOT, op)
    dist.reduce_scatter_tensor(piece, source, op)
    dist.reduce_scatter(listed, list(source.split(share)), op)
    same(source, own)
    if RANK != ROOT:
        same(at_root, own)
    part = slice(RANK * share, (RANK + 1) * share)
    found = [(everywhere, slice(None)), (piece, part), (listed, part)]
    return [*found, (at_root, slice(None))] if RANK == ROOT else found


def check_reduction(rows, op, dtype, combine):
    wanted = [combine(column) for column in zip(*rows, strict=True)]
    for got, part in reductions_of(rows, op, dtype):
        assert got.dtype == dtype
        assert got.cpu().tolist() == wanted[part], (op, dtype)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
def test_arithmetic(dtype):
    rows = [
        [1 + (place + rank) % 2 + (place == rank) for place in range(2 * SIZE)] for rank in RANKS
    ]
    rows = [[min(each, 2) if dtype.itemsize == 1 else each for each in row] for row in rows]
    for name, combine in ARITHMETIC.items():
        check_reduction(rows, getattr(ReduceOp, name), dtype, combine)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_keep_all_of_their_bits(dtype):
    limits = torch.iinfo(dtype)
    edges = [limits.max, limits.min, limits.max // 2 + 1, 1, limits.max - 2]
    rows = [[edges[(place + rank) % 5] for place in range(2 * SIZE)] for rank in RANKS]

    def wrapped_sum(column):
        return (sum(column) - limits.min) % 2**limits.bits + limits.min

    for name, combine in {"SUM": wrapped_sum, "MIN": min, "MAX": max, **BITWISE}.items():
        check_reduction(rows, getattr(ReduceOp, name), dtype, combine)


def test_bools_are_logical():
    rows = [[place > rank for place in range(2 * SIZE)] for rank in RANKS]
    logic = {"SUM": any, "MAX": any, "PRODUCT": all, "MIN": all, **BITWISE}
    for name, combine in logic.items():
        check_reduction(rows, getattr(ReduceOp, name), torch.bool, combine)
    flags = torch.ones(2, dtype=torch.bool, device=DEVICE)
    dist.all_reduce(flags)
    assert flags.view(torch.uint8).tolist() == [1, 1]


def test_averages():
    rows = [[SIZE * (place - rank) for place in range(SIZE)] for rank in RANKS]
    for dtype in (torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.complex64):
        check_reduction(rows, ReduceOp.AVG, dtype, lambda column: sum(column) / SIZE)
    rows = [[-7 * place - rank for place in range(SIZE)] for rank in RANKS]
    for dtype in (torch.int32, torch.int64):
        check_reduction(rows, ReduceOp.AVG, dtype, lambda column: int(sum(column) / SIZE))


def test_an_average_of_halves_does_not_overflow():
    for got, _ in reductions_of([[60000.0] * SIZE] * SIZE, ReduceOp.AVG, torch.float16):
        assert (got.cpu().float() - 60000).abs().max() <= 64


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_each_rank_multiplies_by_its_own_factor(dtype):
    rows = [values(rank, SIZE).tolist() for rank in RANKS]

    def weighted(column):
        return sum((rank + 1) / 2 * each for rank, each in enumerate(column))

    factor = (RANK + 1) / 2
    for given in (factor, torch.tensor([factor], dtype=dtype).to(DEVICE)):
        check_reduction(rows, dist._make_nccl_premul_sum(given), dtype, weighted)


def gapped(tensor):
    return torch.stack([tensor.cpu()] * 2, -1).to(DEVICE)[..., 1]


def transposed(tensor):
    return tensor.cpu().T.contiguous().to(DEVICE).T


def unaligned(tensor):
    return (
        torch.cat([tensor.cpu().flatten()[:1], tensor.cpu().flatten()])
        .to(DEVICE)[1:]
        .view(tensor.shape)
    )


def tiled(tensor):
    return torch_dipu.native_memory_format_cast(tensor, torch_dipu.NativeMemoryFormat.FRACTAL_NZ)


def only_on_rank_0(tensor):
    return transposed(tensor) if RANK == 0 else tensor


MOVES = [
    (torch.clone, each) for each in (torch.float32, torch.bool, torch.int16, torch.float8_e5m2)
]
MOVES += [(each, torch.float32) for each in (gapped, transposed, only_on_rank_0)]
MOVES += [(unaligned, torch.uint8), (torch.clone, torch.complex64)]
has_tiles = pytest.mark.skipif(VENDOR not in ("sim", "ascend"), reason="It has no tiled formats.")
MOVES += [pytest.param(tiled, torch.float32, marks=has_tiles)]


@pytest.mark.parametrize(("arrange", "dtype"), MOVES)
def test_moving_logical_values(arrange, dtype):
    def block(rank, rows=2):
        return values(rank, rows * 3).view(rows, 3).to(dtype)

    def given(rank, rows=2):
        return arrange(block(rank, rows).to(DEVICE))

    def empty(rows=2):
        return arrange(blank(rows, 3, dtype=dtype))

    def check_list(tensors, owners):
        for tensor, owner in zip(tensors, owners, strict=True):
            same(tensor, block(owner))

    tensor = given(RANK)
    dist.broadcast(tensor, ROOT)
    same(tensor, block(ROOT))

    listed, whole = [empty() for _ in RANKS], empty(2 * SIZE)
    dist.all_gather(listed, given(RANK))
    dist.all_gather_into_tensor(whole, given(RANK))
    check_list(listed, RANKS)
    same(whole, torch.cat([block(rank) for rank in RANKS]))

    listed = [empty() for _ in RANKS] if RANK == ROOT else []
    dist.gather(given(RANK), listed, ROOT)
    check_list(listed, RANKS if RANK == ROOT else [])
    dist.scatter(tensor, [given(rank + 1) for rank in RANKS] if RANK == ROOT else None, ROOT)
    same(tensor, block(RANK + 1))

    listed = [empty() for _ in RANKS]
    dist.all_to_all(listed, [given(RANK + 2 * peer) for peer in RANKS])
    check_list(listed, [peer + 2 * RANK for peer in RANKS])
    dist.all_to_all_single(whole, given(RANK, 2 * SIZE))
    same(whole, torch.cat([block(peer, 2 * SIZE)[2 * RANK : 2 * RANK + 2] for peer in RANKS]))

    batch = [dist.P2POp(dist.isend, given(RANK), NEXT), dist.P2POp(dist.irecv, tensor, PREVIOUS)]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    same(tensor, block(PREVIOUS))
    if RANK == 0:
        dist.send(given(5), 1)
    elif RANK == 1:
        assert dist.recv(tensor, 0) == 0
        same(tensor, block(5))

    if dtype == torch.float32:
        tensor, piece = given(RANK), empty()
        dist.all_reduce(tensor)
        dist.reduce_scatter_tensor(piece, given(RANK, 2 * SIZE))
        same(tensor, total().view(2, 3))
        same(piece, total(6 * SIZE).view(SIZE, 2, 3)[RANK])
        same(functional.all_reduce(given(RANK), "sum", dist.group.WORLD) + 0, total().view(2, 3))
    if arrange is tiled:
        assert torch_dipu.get_native_memory_format(tensor).name == "FRACTAL_NZ"


@pytest.mark.skipif(not hasattr(dist, "gather_single"), reason="It came with PyTorch 2.14.")
def test_gathering_into_one_tensor():
    whole = blank(SIZE, 6) if RANK == ROOT else None
    dist.gather_single(mine(), whole, ROOT)
    if RANK == ROOT:
        same(whole, torch.stack([values(rank) for rank in RANKS]))


def test_gaps_stay_as_they_were():
    both = torch.stack([values(RANK), values(9)], 1).to(DEVICE)
    dist.all_reduce(both[:, 0])
    same(both, torch.stack([total(), values(9)], 1))


def test_uneven_and_empty_pieces():
    listed = [blank(rank) for rank in RANKS]
    dist.all_gather(listed, mine(RANK))
    for rank in RANKS:
        same(listed[rank], values(rank, rank))

    piece = blank(RANK)
    dist.reduce_scatter(piece, [mine(rank) for rank in RANKS])
    same(piece, total(RANK))

    received = blank(RANK * SIZE, 2)
    sent = mine(2 * sum(RANKS)).view(-1, 2)
    dist.all_to_all_single(received, sent, [RANK] * SIZE, list(RANKS))
    pieces = [values(peer, sent.numel()).view(-1, 2).split(list(RANKS))[RANK] for peer in RANKS]
    same(received, torch.cat(pieces))

    nothing, scalar = blank(0, 3), torch.tensor(RANK).to(DEVICE)
    dist.all_reduce(nothing)
    dist.broadcast(nothing, 0)
    dist.all_gather_into_tensor(nothing, nothing)
    dist.all_reduce(scalar)
    same(scalar, torch.tensor(sum(RANKS)))


@pytest.mark.parametrize("place", [RANK, NEXT], ids=["own piece", "another piece"])
def test_outputs_that_overlap_inputs(place):
    whole = blank(SIZE, 6)
    dist.all_gather_into_tensor(whole, whole[place : place + 1].copy_(mine()))
    same(whole, torch.stack([values(rank) for rank in RANKS]))

    whole = mine(2 * SIZE)
    piece = whole.view(SIZE, 2)[place]
    dist.reduce_scatter_tensor(piece, whole)
    same(piece, total(2 * SIZE).view(SIZE, 2)[RANK])

    whole = mine(SIZE)
    dist.all_to_all_single(whole, whole)
    same(whole, torch.stack([values(peer, SIZE)[RANK] for peer in RANKS]))


def test_coalesced_calls():
    tensors = [mine(2), mine(5)]
    dist.all_reduce_coalesced(tensors, async_op=True).wait()
    same(torch.cat(tensors), torch.cat([total(2), total(5)]))

    lists = [[blank(2), blank(5)] for _ in RANKS]
    dist.all_gather_coalesced(lists, [mine(2), mine(5)])
    for rank in RANKS:
        same(torch.cat(lists[rank]), torch.cat([values(rank, 2), values(rank, 5)]))

    wholes, pieces = [blank(SIZE * n) for n in (1, 3)], [blank(n) for n in (1, 3)]
    with dist._coalescing_manager(async_ops=True) as block:
        for whole, piece in zip(wholes, pieces, strict=True):
            dist.all_gather_into_tensor(whole, mine(len(piece)))
    block.wait()
    with dist._coalescing_manager(device=DEVICE):
        for whole, piece in zip(wholes, pieces, strict=True):
            dist.reduce_scatter_tensor(piece, whole)
    same(torch.cat(pieces), SIZE * torch.cat([values(RANK, 1), values(RANK, 3)]))

    tensors = [mine() for _ in RANKS]
    with dist._coalescing_manager(device=DEVICE):
        for root in RANKS:
            dist.broadcast(tensors[root], root)
    same(torch.stack(tensors), torch.stack([values(rank) for rank in RANKS]))
    with dist._coalescing_manager(device=DEVICE):
        pass


def test_an_error_in_a_block_drops_the_block():
    x = mine()
    with pytest.raises(RuntimeError, match="did not run"), dist._coalescing_manager(device=DEVICE):  # noqa: PT012
        dist.broadcast(x, 0)
        with pytest.raises(ValueError, match="invalid rank"):
            dist.broadcast(x, SIZE)
    dist.all_reduce(x)
    same(x, total())


def test_a_batch_keeps_its_order_and_may_name_the_rank_itself():
    count = 100_000  # More than is buffered.
    first, second, own = blank(count), blank(2), blank(3)
    batch = [(dist.isend, mine(count), NEXT), (dist.isend, mine(2), NEXT), (dist.irecv, own, RANK)]
    batch += [(dist.irecv, first, PREVIOUS), (dist.irecv, second, PREVIOUS)]
    batch += [(dist.isend, mine(3), RANK)]
    (work,) = dist.batch_isend_irecv([dist.P2POp(*each) for each in batch])
    work.wait()
    assert torch.equal(first.cpu(), values(PREVIOUS, count))
    same(torch.cat([second, own]), torch.cat([values(PREVIOUS, 2), values(RANK, 3)]))


def test_functional_collectives_and_their_gradients():
    world = dist.group.WORLD
    same(
        functional.all_reduce(mine(), "max", world) + 0,
        torch.stack([values(rank) for rank in RANKS]).amax(0),
    )
    same(functional.broadcast(mine(), ROOT, world) + 0, values(ROOT))
    same(functional.permute_tensor(mine(), [*RANKS[1:], 0], world) + 0, values(PREVIOUS))
    same(
        torch.cat(functional.all_reduce_coalesced([mine(2), mine(3)], "sum", world)),
        torch.cat([total(2), total(3)]),
    )
    same(
        functional.reduce_scatter_tensor(mine(SIZE), "sum", 0, world) + 0,
        total(SIZE)[RANK : RANK + 1],
    )
    leaf = mine(2).requires_grad_()
    (functional.all_gather_tensor_autograd(leaf, 0, world) * mine(2 * SIZE)).sum().backward()
    same(leaf.grad, total(2 * SIZE).view(SIZE, 2)[RANK])


def test_objects():
    found = [None] * SIZE
    dist.all_gather_object(found, "x" * RANK)
    assert found == ["x" * rank for rank in RANKS]
    box = [None]
    dist.scatter_object_list(box, [{rank} for rank in RANKS], src=0)
    assert box == [{RANK}]
    dist.broadcast_object_list(box, src=ROOT)
    assert box == [{ROOT}]


def test_autograd_and_inference_mode_do_not_see_the_work():
    parameter = torch.nn.Parameter(mine())
    version = parameter._version
    dist.all_reduce(parameter, ReduceOp.AVG, async_op=True).wait()
    assert parameter.grad_fn is None and parameter._version == version
    with torch.inference_mode():
        frozen = gapped(mine())
        dist.all_reduce(frozen)
    same(frozen, total())


def test_a_copy_on_write_is_ended():
    original = mine()
    lazy = torch._lazy_clone(original)
    dist.all_reduce(lazy)
    same(lazy, total())
    same(original, values(RANK))


def test_bad_arguments_raise_at_once_and_leave_the_group_working():
    x, flags = mine(SIZE), mine(dtype=torch.bool)
    cases = [
        (ValueError, "does not fit", lambda: dist.all_gather_into_tensor(blank(2), x)),
        (ValueError, "does not fit", lambda: dist.reduce_scatter_tensor(blank(2), x)),
        (TypeError, "same type", lambda: dist.reduce_scatter_tensor(blank(1).long(), x)),
        (ValueError, "one item for each", lambda: dist.all_gather([x.clone()], x)),
        (ValueError, "invalid rank", lambda: dist.broadcast(x, SIZE)),
        (ValueError, "invalid rank", lambda: dist.isend(x, -1)),
        (ValueError, "send to itself", lambda: dist.isend(x, RANK)),
        (ValueError, "divide equally", lambda: dist.all_to_all_single(blank(1), blank(1))),
        (ValueError, "add up", lambda: dist.all_to_all_single(x, x, [2] * SIZE, [1] * SIZE)),
        (ValueError, "integer tensors", lambda: dist.all_reduce(x, ReduceOp.BOR)),
        (TypeError, "AVG", lambda: dist.all_reduce(flags, ReduceOp.AVG)),
        (TypeError, "PREMUL", lambda: dist.all_reduce(x.int(), dist._make_nccl_premul_sum(2.0))),
        (RuntimeError, "single memory location", lambda: dist.all_reduce(x[:1].expand(3))),
        (
            ValueError,
            "got one on cpu",
            lambda: dist.all_gather_into_tensor(blank(SIZE), x[:1].cpu()),
        ),
        (RuntimeError, "No backend type", lambda: dist.all_reduce(x.cpu())),
    ]
    for error, text, call in cases:
        with pytest.raises(error, match=text):
            call()
    dist.all_reduce(x)
    same(x, total(SIZE))


def test_an_error_in_a_batch_leaves_the_group_working():
    x = mine()
    batch = [dist.P2POp(dist.isend, x, NEXT), dist.P2POp(dist.irecv, x.cpu(), PREVIOUS)]
    with pytest.raises(RuntimeError, match="No backend type"):
        dist.batch_isend_irecv(batch)
    with pytest.raises(KeyError), dist._coalescing_manager(device=x.device):
        raise KeyError
    dist.broadcast(x, ROOT)
    dist.all_reduce(x, ReduceOp.MAX)
    same(x, values(ROOT))
