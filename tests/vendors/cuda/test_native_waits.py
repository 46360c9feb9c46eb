"""When dipu's allocator waits for the card, and whom that holds up.

A held stream stands for a collective that needs another thread of this process to go on. The
stand-in fails a wait that has lasted a minute.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.support.set_ups import under
from tests.vendors.cuda.controls import held, library, resume_soon
from tests.vendors.cuda.native_checks import MIB, block, statistic
from tests.vendors.cuda.set_ups import ALLOCATORS, IS_CUDA_WHEEL, NATIVE, allocators

pytestmark = [
    pytest.mark.fresh,
    pytest.mark.skipif(not IS_CUDA_WHEEL, reason="needs a CUDA build of PyTorch"),
]

cuda = torch.cuda


def wait_until_the_card_is_waited_for(job):
    while library.stand_in_card_waiters() == 0:
        assert not job.done(), f"it did not wait: {job.result()}"
        os.sched_yield()


@under(*allocators("TORCH", "pages", "BF", STAND_IN_MEMORY_MIB=8 * 1024))
def test_a_miss_does_not_wait_for_the_card():
    block(1200 * MIB)
    with held(cuda.Stream()):
        block(1400 * MIB)
    assert statistic("num_device_free") == 0


def others_go_on(cause):
    kept, doomed = block(MIB), [block(600 * MIB)]
    if cause != "free":
        doomed.clear()

    def allocate_on_another_stream():
        with cuda.stream(other):
            return block(700 * MIB)

    other = cuda.Stream()
    causes = {"shortage": allocate_on_another_stream, "empty_cache": cuda.empty_cache}
    with ThreadPoolExecutor(1) as thread:
        with held(cuda.Stream()):
            job = thread.submit(causes.get(cause, lambda: free_until_it_is_given_back(doomed)))
            wait_until_the_card_is_waited_for(job)
            before, more = cuda.memory_allocated(), block(MIB)
            assert cuda.memory_allocated() == before + more.nbytes > kept.nbytes
            assert not job.done()
        job.result()
    assert statistic("num_device_free") > 0 or cause == "shortage"  # Pages move instead.


def free_until_it_is_given_back(tensors):
    """RAW gives a block back at the first free after its stream has passed it."""
    small = block(1)
    tensors.clear()
    cuda.current_stream().synchronize()
    del small


@under(*allocators("TORCH", "pages", "BF", "BS"))
@pytest.mark.parametrize("cause", ["shortage", "empty_cache"])
def test_other_threads_allocate_while_one_waits_to_give_memory_back(cause):
    others_go_on(cause)


@under(ALLOCATORS["RAW"])
def test_other_threads_allocate_while_raws_free_waits():
    others_go_on("free")


@under(NATIVE)
def test_a_capture_begins_only_when_memory_has_been_given_back():
    source, graph, side, busy = block(8), cuda.CUDAGraph(), cuda.Stream(), cuda.Stream()
    block(600 * MIB)
    with ThreadPoolExecutor(1) as thread, held(busy), cuda.stream(side):
        job = thread.submit(cuda.empty_cache)
        wait_until_the_card_is_waited_for(job)
        resume_soon(busy)
        graph.capture_begin()
        source.clone()
        job.result()
        graph.capture_end()
    assert cuda.mem_get_info()[0] > 900 * MIB
