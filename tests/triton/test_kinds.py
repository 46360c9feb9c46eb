"""The kinds of kernel that Triton's tutorials teach, against float64."""

import pytest
import torch
from torch.nn import functional

from tests.support.set_ups import HOST, SIM, slow, under
from tests.triton.support import assert_near, normal, tl, triton

pytestmark = under(HOST, slow(SIM))
in_each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])


@triton.jit
def softmax_of_rows(target, source, stride, rows, width, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=2):
        x = tl.load(source + row.to(tl.int64) * stride + at, at < width, -float("inf"))
        powers = tl.exp(x.to(tl.float32) - tl.max(x, 0))
        tl.store(target + row * width + at, powers / tl.sum(powers, 0), at < width)


@in_each_dtype
def test_softmax_with_a_grid_sized_by_the_driver(dtype):
    x = normal(7, 40, dtype=dtype)[:, 3:30]
    y = x.new_empty(7, 27)
    driver = triton.runtime.driver.active
    facts = driver.utils.get_device_properties(driver.get_active_torch_device().index)
    kernel = softmax_of_rows.warmup(y, x, 40, 7, 27, BLOCK=32, num_warps=8, grid=(1,))
    kernel._init_handles()
    by_registers = facts["max_num_regs"] // (kernel.n_regs * facts["warpSize"] * 8)
    occupancy = min(by_registers, facts["max_shared_mem"] // kernel.metadata.shared)
    kernel[(min(facts["multiprocessor_count"] * occupancy, 3), 1, 1)](y, x, 40, 7, 27, 32)
    assert_near(y, x.double().softmax(1))
    assert driver.get_current_target().backend == "cuda"


@triton.autotune([triton.Config({"TILE": size}, num_warps=2) for size in (16, 32)], key=["m"])
@triton.heuristics({"IS_EVEN": lambda given: given["k"] % given["TILE"] == 0})
@triton.jit
def product(a, b, c, m, n, k, b_strides, TILE: tl.constexpr, IS_EVEN: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32)
    for start in range(0, k, TILE):
        inner = start + tl.arange(0, TILE)
        left = a + (rows % m)[:, None] * k + inner[None, :]
        right = b + inner[:, None] * b_strides[0] + (columns % n)[None, :] * b_strides[1]
        if IS_EVEN:
            total += tl.dot(tl.load(left), tl.load(right))
        else:
            is_inside = inner < k
            total += tl.dot(
                tl.load(left, is_inside[None, :], 0.0), tl.load(right, is_inside[:, None], 0.0)
            )
    is_kept = (rows < m)[:, None] & (columns < n)[None, :]
    tl.store(c + rows[:, None] * n + columns[None, :], total, is_kept)


@pytest.mark.parametrize(
    ("dtype", "k"),
    [
        (torch.float32, 32),
        (torch.float16, 40),
        (torch.bfloat16, 40),
        (torch.float8_e4m3fn, 32),
        (torch.float8_e5m2, 40),
        (torch.int8, 32),
    ],
)
def test_tuned_product(dtype, k):
    a, b = (normal(20, k) * 9).to(dtype), (normal(18, k) * 9).to(dtype).T
    c = torch.empty(20, 18, device="cuda")

    def grid(given):
        return triton.cdiv(given["m"], given["TILE"]), triton.cdiv(18, given["TILE"])

    product[grid](a, b, c, 20, 18, k, b.stride())
    assert_near(c, a.double() @ b.double())
    assert product.best_config.kwargs == {"TILE": 16}


@triton.jit
def dropout(x, probability, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_kept = tl.rand(seed, at) > probability
    tl.store(x + at, tl.where(is_kept, tl.load(x + at) / (1 - probability), 0))


@triton.jit
def random_words(target):
    a, b, c, d = tl.randint4x(0, tl.zeros((1,), tl.int32))
    tl.store(target + tl.arange(0, 4), tl.join(tl.join(a, b), tl.join(c, d)).trans(0, 2, 1).ravel())


def test_seeded_dropout():
    masks = torch.ones(3, 2048, device="cuda")
    for row, seed in zip(masks, (5, 5, 2**40), strict=True):
        dropout[(2,)](row, 0.5, seed, 1024)
    assert masks.unique().tolist() == [0, 2] and abs(masks.mean().item() - 1) < 0.05
    assert torch.equal(masks[0], masks[1]) and not torch.equal(masks[0], masks[2])
    words = torch.empty(4, dtype=torch.int64, device="cuda")
    random_words[(1,)](words)  # Random123 publishes these for Philox with a key and counter of 0.
    assert words.tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@triton.jit
def norm_gradients(x, dy, weight, dx, dweight, lock, WIDTH: tl.constexpr):
    at = tl.arange(0, WIDTH)
    row = tl.program_id(0) * WIDTH + at
    centred = tl.load(x + row).to(tl.float32)
    centred -= tl.sum(centred) / WIDTH
    reciprocal = tl.rsqrt(tl.sum(centred * centred) / WIDTH + 1e-5)
    normed, above = centred * reciprocal, tl.load(dy + row).to(tl.float32)
    weighted = above * tl.load(weight + at)
    correction = (normed * tl.sum(normed * weighted) + tl.sum(weighted)) / WIDTH
    tl.store(dx + row, (weighted - correction) * reciprocal)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(dweight + at, tl.load(dweight + at) + above * normed)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@in_each_dtype
def test_layer_norms_gradients_under_a_lock(dtype):
    x, dy, weight = *normal(2, 5, 32, dtype=dtype), normal(32, dtype=dtype)
    dx, dweight = torch.empty_like(x), torch.zeros(32, device="cuda")
    norm_gradients[(5,)](x, dy, weight, dx, dweight, x.new_zeros(1, dtype=torch.int32), 32)
    wide = [each.double().requires_grad_() for each in (x, weight)]
    expected = torch.autograd.grad(functional.layer_norm(wide[0], [32], wide[1]), wide, dy.double())
    assert_near(dx, expected[0])
    assert_near(dweight, expected[1])


@triton.jit
def rows_of(matrix, first, length, TILE: tl.constexpr):
    return tl.make_block_ptr(matrix, (length, TILE), (TILE, 1), (first, 0), (TILE, TILE), (1, 0))


@triton.jit
def causal_attention(q, k, v, out, length, TILE: tl.constexpr):
    first = tl.program_id(0) * TILE
    queries = tl.load(rows_of(q, first, length, TILE), boundary_check=(0,), padding_option="zero")
    keys = rows_of(k, 0, length, TILE)
    values = tl.make_tensor_descriptor(v, [length, TILE], [TILE, 1], [TILE, TILE])
    largest, weight = tl.full([TILE], -1e30, tl.float32), tl.zeros([TILE], tl.float32)
    total = tl.zeros([TILE, TILE], tl.float32)
    for start in range(0, first + TILE, TILE):
        start = tl.multiple_of(start, TILE)
        LOG2_E: tl.constexpr = 1.4426950408889634
        tile = tl.load(keys, boundary_check=(0,), padding_option="zero")
        scores = tl.dot(queries, tile.T) * LOG2_E / TILE**0.5
        at = tl.arange(0, TILE)
        scores = tl.where(first + at[:, None] >= start + at[None, :], scores, -1e30)
        raised = tl.maximum(largest, tl.max(scores, 1))
        powers, shrink = tl.math.exp2(scores - raised[:, None]), tl.math.exp2(largest - raised)
        total = tl.dot(powers.to(queries.dtype), values.load([start, 0]), total * shrink[:, None])
        largest, weight = raised, weight * shrink + tl.sum(powers, 1)
        keys = tl.advance(keys, (TILE, 0))
    result = (total / weight[:, None]).to(queries.dtype)
    tl.store(rows_of(out, first, length, TILE), result, boundary_check=(0,))


@in_each_dtype
@pytest.mark.filterwarnings("ignore:.*make_block_ptr")
def test_attention_with_block_pointers_and_descriptors(dtype):
    q, k, v = normal(3, 1, 40, 16, dtype=dtype)
    out = torch.empty_like(q)
    causal_attention[(3,)](q, k, v, out, 40, 16)
    wide = [each.double() for each in (q, k, v)]
    assert_near(out, functional.scaled_dot_product_attention(*wide, is_causal=True))


@triton.jit
def grouped_product(table, TILE: tl.constexpr):
    entry = table + 3 * tl.program_id(0)
    at = tl.arange(0, TILE)[:, None] * TILE + tl.arange(0, TILE)[None, :]
    a = tl.load(entry).to(tl.pointer_type(tl.float16))
    b = tl.load(entry + 1).to(tl.pointer_type(tl.float16))
    c = tl.load(entry + 2).to(tl.pointer_type(tl.float16))
    tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at)))


def test_grouped_product_through_a_table_of_addresses():
    groups = [normal(size, 16, 16, dtype=torch.float16)[-3:] for size in (3, 4)]
    table = torch.tensor([each.data_ptr() for group in groups for each in group], device="cuda")
    grouped_product[(2,)](table, 16)
    for a, b, c in groups:
        assert_near(c, a.double() @ b.double())


@triton.jit
def transpose_tiles(source, target):
    row, column = tl.program_id(0) * 16, tl.program_id(1) * 16
    target.store([column, row], source.load([row, column]).T)


def test_descriptors_made_by_the_program():
    from triton.tools.tensor_descriptor import TensorDescriptor

    x = normal(24, 40, dtype=torch.bfloat16)
    y = x.new_empty(40, 24)
    transpose_tiles[(2, 3)](*(TensorDescriptor.from_tensor(each, [16, 16]) for each in (x, y)))
    assert torch.equal(y, x.T)
