"""dipu's allocators beneath PyTorch's own CUDA library, over the stand-in."""

import ctypes
import importlib
import json
import multiprocessing
import os
import sys

import pytest
import torch
from torch.cuda import _gpu_trace
from torch.multiprocessing.reductions import reduce_tensor

import torch_dipu
from tests.support.processes import forked_code
from tests.support.set_ups import under
from tests.vendors.cuda import native_checks as checks
from tests.vendors.cuda.controls import contexts, library
from tests.vendors.cuda.set_ups import (
    ALLOCATORS,
    BUILD,
    IS_CUDA_WHEEL,
    NATIVE,
    PAGES,
    allocators,
    build,
)
from tests.vendors.cuda.sharing import share
from torch_dipu import dipu

pytestmark = pytest.mark.skipif(not IS_CUDA_WHEEL, reason="needs a CUDA build of PyTorch")

MIB = 2**20
ROUNDED = 3 * MIB + 512
BY_PYTORCH = [ROUNDED, 20 * MIB, 20 * MIB, []]


def first_block():
    """Gives a function, so that a child need not import this file, and dipu with it."""

    def program():
        import torch_dipu

        tensor = torch.empty(3 * 2**20 + 1, dtype=torch.uint8, device="cuda")
        sizes = [torch.cuda.memory_allocated(), torch.cuda.memory_reserved()]
        del tensor
        assert torch.cuda.memory_allocated() == 0
        counts = [count for _, count in torch_dipu._C.metrics()[0].values]
        print(json.dumps([*sizes, torch.cuda.memory_reserved(), counts]))

    return program


def test_declarations_agree_with_nvidias_header():
    build("cuda_declarations")


@pytest.mark.parametrize(
    ("algorithm", "reserved", "cached"),
    [
        ("TORCH", 20 * MIB, 20 * MIB),
        ("BF", 8 * MIB, 8 * MIB),
        ("BS", ROUNDED, ROUNDED),
        ("RAW", ROUNDED, 0),
    ],
)
def test_each_algorithm_serves_frees_and_counts(algorithm, reserved, cached):
    result = ALLOCATORS[algorithm].call(first_block())
    assert json.loads(result.stdout) == [ROUNDED, reserved, cached, [1, 1]]
    assert f"PyTorch keeps its kernels, and dipu's {algorithm} serves the memory" in result.stderr


@under(*allocators(*ALLOCATORS, STAND_IN_MEMORY_MIB=80 * 1024))
@pytest.mark.parametrize(
    "check",
    [*checks.CHECKS, checks.copies_reach_the_other_card, checks.a_custom_allocator_serves_its_pool],
)
def test_allocator_keeps_its_promises(check, capfd):
    checks.run_check(check)
    assert "dipu:" not in (said := capfd.readouterr().err) and "stand-in:" not in said


@pytest.mark.parametrize("name", ALLOCATORS)
def test_dipu_says_one_thing_as_it_starts(name):
    assert ALLOCATORS[name].call(lambda: torch.empty(1, device="cuda")).stderr.count("dipu:") == 1


@pytest.mark.parametrize("name", ["TORCH", "pages", "BF", "RAW", "PyTorch's own"])
def test_tensor_is_shared_in_place_with_another_process(name):
    ALLOCATORS[name].call(share, lambda: importlib.import_module("torch_dipu"), imports_dipu=False)


@pytest.mark.fresh
@under(NATIVE)
def test_a_tensor_has_cudas_ipc_handle_by_default():
    checks.a_tensor_has_an_ipc_handle()


@pytest.mark.parametrize(
    ("late", "variables", "is_paged"),
    [
        ({}, {}, False),
        ({}, PAGES.given, True),
        ({"PYTORCH_ALLOC_CONF": "expandable_segments:True"}, {}, True),
    ],
    ids=["default", "dipu's variable", "set after the imports"],
)
def test_pytorch_knows_from_its_start_whether_memory_is_paged(late, variables, is_paged):
    def program():
        torch._C._accelerator_getAllocatorSettings()  # PyTorch has now read its variables.
        os.environ.update(late)
        torch.cuda.init()
        settings = torch._C._cuda_memorySnapshot(None)["allocator_settings"]
        assert settings["expandable_segments"] == is_paged
        _kept = torch.empty(1, device="cuda")
        assert [each["is_expandable"] for each in torch.cuda.memory_snapshot()] == [is_paged]

    NATIVE.call(program, **variables)


def test_pytorch_keeps_its_other_options_when_dipus_turn_pages_off():
    def program():
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True,max_split_size_mb:64")
        importlib.import_module("torch_dipu")
        torch.cuda.init()
        settings = torch._C._cuda_memorySnapshot(None)["allocator_settings"]
        assert (settings["expandable_segments"], settings["max_split_size"]) == (False, 64 << 20)

    NATIVE.call(program, imports_dipu=False, DIPU_TORCH_ALLOCATOR_CONF="expandable_segments:False")


@pytest.mark.fresh
@under(NATIVE)
def test_history_has_stacks_and_events():
    checks.the_history_has_stacks_and_events()


def test_cpp_extension_reaches_dipus_allocator():
    def program():
        torch.cuda.init()
        ctypes.CDLL(str(BUILD / "libextension.so")).check_allocator()

    build("extension")
    PAGES.call(program)


@pytest.mark.fresh
@under(PAGES)
def test_pages_of_a_sender_that_has_ended_are_refused():
    ours, theirs = multiprocessing.Pipe()

    def send():
        theirs.send(reduce_tensor(torch.empty(5, device="cuda")))

    sender = multiprocessing.get_context("fork").Process(target=send)
    sender.start()
    sender.join()
    rebuild, arguments = ours.recv()
    with pytest.raises(RuntimeError, match="the process that sent the tensor has ended"):
        rebuild(*arguments)


@pytest.mark.fresh
@under(NATIVE)
def test_inductors_graph_trees_branch_through_a_checkpoint():
    """This is what torch.compile's reduce-overhead does with its kernels."""
    from torch._inductor import config
    from torch._inductor import cudagraph_trees as trees

    config.triton.slow_path_cudagraph_asserts = True
    # It brings in a graph's inputs with a kernel, which the stand-in would not run.
    torch._foreach_copy_ = lambda targets, sources: [*map(torch.Tensor.copy_, targets, sources)]

    def graphed(copies):
        def model(inputs):
            source = inputs.pop()
            return [source.clone().clone() for _ in range(copies)]

        example = [torch.empty(2**20, device="cuda")]
        return trees.cudagraphify_impl(
            model,
            example,
            (),
            device_index=0,
            is_backward=False,
            is_inference=True,
            stack_traces=[None] * copies,
        )

    first, left, right = graphed(2), graphed(1), graphed(3)
    for step, branch in enumerate([left] * 3 + [right] * 3 + [left]):
        torch.compiler.cudagraph_mark_step_begin()
        kept, dropped = first([torch.full((2**20,), float(step)).cuda()])
        del dropped
        results = [kept, *branch([kept])]
        assert all(each.cpu().unique().tolist() == [step] for each in results)
        del kept, results
    assert trees.get_manager(0).debug_checkpointing_counter > 0
    assert torch_dipu._C.metrics()[0].values


@pytest.mark.parametrize(
    ("is_initialized", "variables", "cause"),
    [
        (False, {"DIPU_CUDA_NATIVE_ALLOCATOR": 1}, "DIPU_CUDA_NATIVE_ALLOCATOR is on"),
        (True, {}, "CUDA was initialised before torch_dipu was imported"),
        (True, {"DIPU_CUDA_NATIVE_KERNELS": 0}, "CUDA was initialised before"),
    ],
)
def test_memory_is_left_alone_with_a_reason(is_initialized, variables, cause):
    def program(allocate):
        if is_initialized:
            torch.cuda.init()
        allocate()

    result = NATIVE.call(program, first_block(), imports_dipu=False, **variables)
    assert json.loads(result.stdout) == BY_PYTORCH
    assert f"dipu leaves its memory alone: {cause}" in result.stderr


@pytest.mark.fresh
@under(NATIVE)
def test_import_starts_nothing_and_only_used_cards_get_a_context():
    assert not library.stand_in_is_initialized()
    torch.cuda.set_device(1)
    torch.empty(1, device="cuda")
    torch.cuda.reset_peak_memory_stats(0)
    torch.cuda.set_per_process_memory_fraction(0.5, 0)
    assert torch.cuda.memory_reserved(0) == 0 and len(torch.cuda.memory_snapshot()) == 1
    torch.cuda.empty_cache()
    assert contexts() == [1] and library.stand_in_thread_card() == 1


@pytest.mark.fresh
@under(NATIVE)
def test_an_allocation_gives_its_thread_a_context():
    torch.empty(1, device="cuda")
    assert library.stand_in_thread_card() == 0


@pytest.mark.fresh
@under(NATIVE)
def test_dipus_interface_is_pytorchs_cuda():
    dipu.set_device(1)
    tensor = torch.arange(3).dipu()
    assert tensor.is_dipu and tensor.device.index == 1 and tensor.tolist() == [0, 1, 2]
    assert torch_dipu.vendor_type == "CUDA" and dipu.get_device_name() == "Stand-in 1"
    assert dipu.default_generators[1] is torch.cuda.default_generators[1]
    stream = dipu.Stream()
    assert stream.dipu_stream == stream.cuda_stream != 0
    assert dipu.get_device_status().free_memory == 2**30 - dipu.memory_reserved()
    with pytest.raises(RuntimeError, match="FRACTAL_NZ"):
        torch_dipu.native_memory_format_cast(torch.empty(4, 4, device="cuda"), 29)
    dipu.memory._set_allocator_settings("expandable_segments:True")
    _kept = torch.empty(2**22, device="cuda")
    assert sorted(each["is_expandable"] for each in torch.cuda.memory_snapshot()) == [0, 1]


def test_choosing_a_card_binds_the_process():
    def program():
        torch.cuda.set_device(1)
        assert len(os.sched_getaffinity(0)) == 1

    cpu = max(os.sched_getaffinity(0))
    NATIVE.call(program, DIPU_CPU_AFFINITY_MAP=f"1:{cpu}")


def test_a_fault_on_the_card_is_an_error_and_the_exit_is_clean():
    def program():
        kept = torch.empty(1, device="cuda")
        library.stand_in_poison(0)
        with pytest.raises(RuntimeError, match=r"device is lost.*CUDA_ERROR_ILLEGAL_ADDRESS"):
            torch.empty(2**22, device="cuda")
        return kept

    NATIVE.call(program, finalizes=True)


@pytest.mark.parametrize("name", ["TORCH", "pages", "RAW"])
def test_exit_waits_for_no_stream(name):
    def program():
        pool, graph = torch.cuda.MemPool(), torch.cuda.CUDAGraph()
        source = torch.empty(4, device="cuda")
        with torch.cuda.graph(graph):
            result = source.clone()
        library.stand_in_hold(0, None)
        sys.kept = pool, graph, source, result

    assert ALLOCATORS[name].call(program, finalizes=True).stderr.count("\n") == 1


@pytest.mark.fresh
@under(NATIVE)
def test_pytorchs_stream_sanitizer_hears_of_each_block():
    torch._C._activate_gpu_trace()
    allocated, freed = [], []
    _gpu_trace.register_callback_for_memory_allocation(allocated.append)
    _gpu_trace.register_callback_for_memory_deallocation(freed.append)
    address = torch.empty(4, device="cuda").data_ptr()
    assert allocated == freed == [address]


def test_driver_that_is_too_old_for_this_pytorch_is_named():
    result = forked_code(
        "import torch_dipu", check=False, **NATIVE.variables(STAND_IN_DRIVER_VERSION=12040)
    )
    assert "too old: it supports CUDA 12.4, and this PyTorch needs 13.0" in result.stderr


def test_two_devices_on_a_card_need_the_other_way():
    result = forked_code(
        "import torch_dipu", check=False, **NATIVE.variables(DIPU_CUDA_DEVICES_PER_CARD=2)
    )
    assert "ValueError" in result.stderr and "Set DIPU_CUDA_NATIVE_KERNELS=0" in result.stderr
