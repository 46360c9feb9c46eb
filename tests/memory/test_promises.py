"""Promises that hold under every algorithm and vendor."""

import gc
import pickle
import threading

import pytest
import torch

from tests.memory.support import MIB, ON_HOST, ON_SIM, block, recording
from tests.support.set_ups import slow, under
from tests.vendors.sim.controls import held

pytestmark = under(*ON_HOST, *ON_SIM)
cuda = torch.cuda


@pytest.fixture(autouse=True)
def _all_is_given_back():
    yield
    gc.collect()
    cuda.empty_cache()
    assert cuda.memory_reserved() == 0


def test_statistics_equal_a_recount_of_the_snapshot():
    blocks = [block(size) for size in (1, 700, MIB, MIB + 1, 3 * MIB, 30 * MIB, 513)]
    del blocks[1::3]
    statistics = cuda.memory_stats()
    for kind in ("small", "large"):
        segments = [
            s for s in cuda.memory_snapshot() if s["device"] == 0 and s["segment_type"] == kind
        ]
        live = [b for s in segments for b in s["blocks"] if b["state"] == "active_allocated"]
        recount = {
            "segment": len(segments),
            "reserved_bytes": sum(b["size"] for s in segments for b in s["blocks"]),
            "allocation": len(live),
            "allocated_bytes": sum(b["size"] for b in live),
            "requested_bytes": sum(b["requested_size"] for b in live),
        }
        assert {name: statistics[f"{name}.{kind}_pool.current"] for name in recount} == recount
    assert statistics["requested_bytes.all.current"] == sum(len(each) for each in blocks)


def test_accelerator_calls_agree_with_cuda():
    kept = block(3 * MIB)
    block(40 * MIB)
    ours, generic = cuda.memory_stats(), torch.accelerator.memory_stats()
    shared = ours.keys() & generic.keys()
    assert len(shared) > 100
    assert {key: ours[key] for key in shared} == {key: generic[key] for key in shared}
    torch.accelerator.empty_cache()
    torch.accelerator.reset_peak_memory_stats()
    torch.accelerator.reset_accumulated_memory_stats()
    assert cuda.max_memory_reserved() == cuda.memory_reserved() < ours["reserved_bytes.all.peak"]
    assert cuda.max_memory_allocated() == cuda.memory_allocated() >= len(kept)
    assert cuda.memory_stats()["allocation.all.allocated"] == 0
    free, total = torch.accelerator.get_memory_info()
    assert total == cuda.get_device_properties().total_memory
    assert 0 < free <= total - cuda.memory_reserved()


def test_raw_blocks_are_counted_and_checked():
    address = cuda.caching_allocator_alloc(1000, stream=cuda.Stream())
    assert cuda.memory_allocated() == 1024
    cuda.caching_allocator_delete(address)
    assert cuda.memory_allocated() == 0
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        cuda.caching_allocator_delete(address)
    with pytest.raises(ValueError, match="0 or more bytes"):
        cuda.caching_allocator_alloc(-1)
    assert cuda.caching_allocator_alloc(0) == 0


def test_host_allocator_gives_pinned_storages():
    assert torch.UntypedStorage(10, allocator=cuda.memory._host_allocator()).is_pinned()


def test_caching_can_be_turned_off():
    cuda.caching_allocator_enable(False)
    block(4 * MIB)
    cuda.caching_allocator_enable(True)
    assert cuda.memory_reserved() == 0


@under(ON_HOST[0], *map(slow, ON_HOST[1:] + ON_SIM))  # It imports the compiler.
def test_history_shows_where_blocks_came_from():
    with recording(stacks="python"):
        kept = block(5 * MIB)
        block(1000)
        with pytest.raises(torch.OutOfMemoryError):
            block(2**60)
        snapshot = pickle.loads(pickle.dumps(cuda.memory._snapshot()))
    events = [e for e in snapshot["device_traces"][0] if not e["action"].startswith("segment")]
    assert [(event["action"], event["size"]) for event in events] == [
        ("alloc", 5 * MIB),
        ("alloc", 1000),
        ("free_requested", 1000),
        ("free_completed", 1000),
        ("oom", 2**60),
    ]
    blocks = {b["address"]: b for segment in snapshot["segments"] for b in segment["blocks"]}
    assert blocks[kept.data_ptr()]["frames"][0]["name"] == "block"
    assert events[0]["frames"][1]["name"] == "test_history_shows_where_blocks_came_from"
    assert "5.0MiB" in cuda._memory_viz.trace(snapshot)
    assert "total_allocated: 5.0MiB" in cuda._memory_viz.segsum(snapshot)


def test_pools_keep_their_memory_apart():
    pool = cuda.MemPool()
    with cuda.use_mem_pool(pool):
        assert pool.use_count() == 2
        address = block(4 * MIB).data_ptr()
        other_thread = threading.Thread(target=block, args=(30 * MIB,))
        other_thread.start()
        other_thread.join()
    assert block(4 * MIB).data_ptr() != address
    cuda.empty_cache()
    assert [segment["address"] for segment in pool.snapshot()] == [address]
    assert 4 * MIB <= cuda.memory_reserved() < 30 * MIB
    del pool
    assert cuda.memory_reserved() == 0


@under(*ON_SIM)
def test_other_streams_keep_freed_blocks_from_reuse():
    side = cuda.Stream()
    source = torch.full((MIB,), 7, dtype=torch.uint8, device="cuda")
    result = torch.zeros(MIB, dtype=torch.uint8).pin_memory()
    side.wait_stream(cuda.current_stream())
    with held(side):
        with cuda.stream(side):
            result.copy_(source, non_blocking=True)
        source.record_stream(side)
        del source
        assert (cuda.memory_allocated(), cuda.memory_stats()["active_bytes.all.current"]) == (
            0,
            MIB,
        )
        torch.zeros(MIB, dtype=torch.uint8, device="cuda")
    assert result.eq(7).all()
    assert cuda.memory_stats()["active_bytes.all.current"] == 0


@under(*ON_SIM)
def test_pinned_blocks_outlive_their_queued_copies():
    target = block(MIB)
    with held(cuda.current_stream()):
        target.copy_(torch.full((MIB,), 7, dtype=torch.uint8).pin_memory(), non_blocking=True)
        assert cuda.host_memory_stats()["active_requests.current"] == 1
        torch.zeros(MIB, dtype=torch.uint8).pin_memory()
    assert target.eq(7).all()
