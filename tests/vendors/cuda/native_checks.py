"""What a program can expect of CUDA's allocator, be it PyTorch's or one of dipu's.

The values travel by copies alone, since the stand-in runs no kernels. test_native.py runs each
check over the stand-in. As a program, which scripts/gpu_check starts, this runs them on real cards.
"""

import ctypes
import gc
import os
import threading
from contextlib import contextmanager

import pytest
import torch

from tests.vendors.cuda.controls import delayed, external_stream, held

MIB = 2**20
cuda = torch.cuda


def block(size, device="cuda"):
    return torch.empty(size, dtype=torch.uint8, device=device)


def filled(size, value, device="cuda"):
    return torch.full((size,), value, dtype=torch.uint8).to(device)


def values_of(tensor):
    least, most = tensor.cpu().aminmax()
    return {least.item(), most.item()}


def statistic(name):
    return cuda.memory_stats()[name]


@contextmanager
def room_for(size):
    total = cuda.get_device_properties(0).total_memory
    cuda.set_per_process_memory_fraction((cuda.memory_reserved() + size) / total)
    try:
        yield
    finally:
        cuda.set_per_process_memory_fraction(1.0)


def every_way_of_allocating_is_counted():
    before = statistic("requested_bytes.all.current")
    tensor, storage = block(3 * MIB), torch.UntypedStorage(100, device="cuda")
    storage.resize_(1000)
    address = cuda.caching_allocator_alloc(7)
    assert block(0).data_ptr() == 0
    cuda.synchronize()
    assert statistic("requested_bytes.all.current") == before + 3 * MIB + 1007
    assert torch.accelerator.memory_allocated() == cuda.memory_allocated() > 3 * MIB
    segments = [each for each in cuda.memory_snapshot() if each["device"] == 0]
    assert sum(each["allocated_size"] for each in segments) == cuda.memory_allocated()
    assert sum(each["total_size"] for each in segments) == cuda.memory_reserved()
    cuda.caching_allocator_delete(address)
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        cuda.caching_allocator_delete(address)
    del tensor, storage
    assert statistic("requested_bytes.all.current") == before
    assert cuda.max_memory_allocated() > 3 * MIB
    cuda.reset_peak_memory_stats()
    assert cuda.max_memory_allocated() == cuda.memory_allocated()


def threads_keep_their_own_blocks():
    def work(value):
        with cuda.stream(cuda.Stream()):
            for size in range(1, 3 * MIB, MIB // 3):
                seen[value] |= values_of(filled(size, value).clone())

    seen = {value: set() for value in (1, 2, 3)}
    threads = [threading.Thread(target=work, args=(value,)) for value in seen]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == {1: {1}, 2: {2}, 3: {3}}


def record_stream_holds_a_freed_block():
    side, source = cuda.Stream(), filled(4 * MIB, 1)
    result = torch.empty(4 * MIB, dtype=torch.uint8).pin_memory()
    address = source.data_ptr()
    with held(side):
        with cuda.stream(side):
            result.copy_(source, non_blocking=True)
        source.record_stream(side)
        del source
        other = filled(4 * MIB, 2)
        assert other.data_ptr() != address
        assert statistic("active_bytes.all.current") >= cuda.memory_allocated() + 4 * MIB
    side.synchronize()
    assert values_of(result) == {1}


def empty_cache_waits_even_for_a_stream_that_was_not_recorded():
    side, source = cuda.Stream(), filled(24 * MIB, 1)
    result = torch.empty(24 * MIB, dtype=torch.uint8).pin_memory()
    with delayed(side):
        with cuda.stream(side):
            result.copy_(source, non_blocking=True)
        del source
        cuda.empty_cache()
    side.synchronize()
    assert values_of(result) == {1}


def the_cache_outlives_an_external_stream():
    with external_stream() as stream, cuda.stream(stream):
        assert values_of(filled(24 * MIB, 1)) == {1}
    cuda.empty_cache()
    assert cuda.memory_reserved() < 24 * MIB


def running_out_of_memory_is_an_error_to_go_on_from():
    heard, failures = [], statistic("num_ooms")
    torch._C._cuda_attach_out_of_memory_observer(lambda *facts: heard.append(facts[:2]))
    with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
        block(2 * cuda.get_device_properties(0).total_memory)
    with room_for(128 * MIB):
        assert cuda.get_per_process_memory_fraction() < 1
        kept = block(80 * MIB)
        with pytest.raises(torch.OutOfMemoryError):
            block(80 * MIB)
        del kept
        block(100 * MIB)
    assert heard[1:] == [(0, 80 * MIB)] and statistic("num_ooms") == failures + 2


def a_graph_keeps_its_memory_until_it_is_gone():
    source, graph = filled(24 * MIB, 1), cuda.CUDAGraph()
    with cuda.graph(graph):
        passing = source.clone()
        result, address = passing.clone(), passing.data_ptr()
        del passing
    cuda.empty_cache()
    bystander = filled(24 * MIB, 9)
    assert bystander.data_ptr() != address
    source.copy_(filled(24 * MIB, 2))
    graph.replay()
    assert values_of(result) == {2} and values_of(bystander) == {9}
    pool = graph.pool()
    assert sum(each["total_size"] for each in cuda.memory_snapshot(pool)) >= 48 * MIB
    with delayed(cuda.current_stream()):
        graph.replay()
        del graph, result
        cuda.empty_cache()
    cuda.synchronize()
    assert cuda.memory_snapshot(pool) == []


def frees_and_other_streams_do_not_spoil_a_capture():
    main, side, source = cuda.Stream(), cuda.Stream(), filled(MIB, 3)
    earlier, spare, graph = block(MIB), block(24 * MIB), cuda.CUDAGraph()
    earlier.record_stream(side)
    with cuda.graph(graph, stream=main):
        del earlier, spare
        passing = source.clone()
        side.wait_stream(main)
        with cuda.stream(side):
            result = passing.clone()
        passing.record_stream(side)
        address = passing.data_ptr()
        del passing
        assert block(MIB).data_ptr() != address
        main.wait_stream(side)
    graph.replay()
    assert values_of(result) == {3}


def a_checkpoint_puts_a_pools_blocks_back():
    source, graph = block(8), cuda.CUDAGraph()
    with cuda.graph(graph):
        source.clone()
        gap, *kept = (block(size) for size in (3 * MIB, 5 * MIB, 100, 30 * MIB, 700))
        del gap
    pool, addresses = graph.pool(), {each.data_ptr() for each in kept}
    state, allocated = torch._C._cuda_getCheckpointState(0, pool), cuda.memory_allocated()
    del kept
    later_graph = cuda.CUDAGraph()
    with cuda.graph(later_graph, pool=pool):
        source.clone()
        stale = block(36 * MIB)
    assert not torch._C._cuda_checkPoolLiveAllocations(0, pool, addresses)

    torch._C._cuda_setCheckpointPoolState(0, state, [stale.untyped_storage()._cdata], [])
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, addresses)
    assert not torch._C._has_Standard_Deleter(stale.untyped_storage()._cdata)
    assert cuda.memory_allocated() >= allocated
    for address in addresses:
        cuda.caching_allocator_delete(address)
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, set())


def a_mem_pool_keeps_its_blocks_apart():
    pool = cuda.MemPool()
    with cuda.use_mem_pool(pool):
        assert pool.use_count() == 2
        address = block(4 * MIB).data_ptr()
        assert block(4 * MIB).data_ptr() == address
    cuda.empty_cache()
    assert block(4 * MIB).data_ptr() != address
    assert [each["address"] for each in pool.snapshot()] == [address]
    name = pool.id
    del pool
    assert cuda.memory_snapshot(name) == []


def a_mem_pool_lends_when_memory_runs_out():
    pool = cuda.MemPool(use_on_oom=True)
    with cuda.use_mem_pool(pool):
        address = block(40 * MIB).data_ptr()
    with room_for(MIB):
        assert block(40 * MIB).data_ptr() == address


def the_history_has_stacks_and_events():
    """It is run apart, since PyTorch imports Inductor to name the frames, and that is slow."""
    cuda.memory._record_memory_history(stacks="python")
    try:
        tensor = block(5 * MIB)
        address, taken = tensor.data_ptr(), cuda.memory._snapshot()
    finally:
        cuda.memory._record_memory_history(None)
    blocks = [each for segment in taken["segments"] for each in segment["blocks"]]
    (found,) = (each for each in blocks if each["address"] == address)
    event = next(each for each in taken["device_traces"][0] if each["action"] == "alloc")
    assert (event["addr"], event["size"]) == (address, 5 * MIB)
    assert found["frames"][0]["name"] == event["frames"][0]["name"] == "block"


def a_tensor_has_an_ipc_handle():
    """vLLM's and SGLang's all-reduce ask for one. It is run apart, since pages have none."""
    tensor, handle = block(4 * MIB), ctypes.create_string_buffer(64)
    driver = ctypes.CDLL("libcuda.so.1")
    assert driver.cuIpcGetMemHandle(handle, ctypes.c_uint64(tensor.data_ptr())) == 0


def copies_reach_the_other_card():
    earlier = filled(24 * MIB, 4)
    there = earlier.to("cuda:1")
    later = filled(48 * MIB, 5, "cuda:1").to("cuda:0")
    assert values_of(there) == {4} and values_of(later) == {5}
    assert cuda.memory_allocated(1) >= 24 * MIB


def a_custom_allocator_serves_its_pool():
    names = "stand_in_custom_allocate", "stand_in_custom_free"
    custom = cuda.memory.CUDAPluggableAllocator("libstand_in_runtime.so", *names)
    pool, before = cuda.MemPool(custom.allocator()), cuda.memory_allocated()
    with cuda.use_mem_pool(pool):
        inside = filled(4 * MIB, 6)
    inside.record_stream(cuda.Stream())
    (segment,) = pool.snapshot()
    assert segment["address"] == inside.data_ptr() and not segment["is_expandable"]
    assert cuda.memory_allocated() == before + 4 * MIB and values_of(inside) == {6}
    del inside
    assert cuda.memory_allocated() == before


CHECKS = [
    every_way_of_allocating_is_counted,
    threads_keep_their_own_blocks,
    record_stream_holds_a_freed_block,
    empty_cache_waits_even_for_a_stream_that_was_not_recorded,
    the_cache_outlives_an_external_stream,
    running_out_of_memory_is_an_error_to_go_on_from,
    a_graph_keeps_its_memory_until_it_is_gone,
    frees_and_other_streams_do_not_spoil_a_capture,
    a_checkpoint_puts_a_pools_blocks_back,
    a_mem_pool_keeps_its_blocks_apart,
    a_mem_pool_lends_when_memory_runs_out,
]


def run_check(check):
    cuda.init()
    check()
    gc.collect(1)
    cuda.synchronize()
    cuda.empty_cache()
    assert cuda.memory_allocated() < MIB, check.__name__


if __name__ == "__main__":
    if "DIPU_TORCH_ALLOCATOR_CONF" not in os.environ:
        a_tensor_has_an_ipc_handle()
    for each in CHECKS:
        run_check(each)
    if cuda.device_count() > 1:
        run_check(copies_reach_the_other_card)
    the_history_has_stacks_and_events()
    print("ok")
