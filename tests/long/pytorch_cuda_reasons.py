"""Why tests of PyTorch's test_cuda.py and test_cuda_multigpu.py are not run, or fail.

Each reason has the ends of the tests' names, as shell patterns.
"""

LEFT_OUT = {
    "It needs many GiB.": """
        test_randint_generation_for_large_numel test_randint_randomness_for_large_range
        test_random_no_reused_random_states* test_cuda_kernel_loop_overflow* test_max_large_axis
        test_huge_index test_streaming_backwards_device_transfer
    """,
    "It takes minutes on a CPU.": """
        test_cublas_multiple_threads_same_device test_cusparse_multiple_threads_same_device
        test_cudnn_multiple_threads_same_device test_allocator_fuzz
        test_graph_make_graphed_callables_with*
    """,
    "It downloads a script to draw a flame graph.": "test_memory_snapshot",
    "It spends minutes compiling C++ that needs libtorch_cuda or CUDA's toolkit.": """
        test_cpp_memory_snapshot_pickle test_mempool_empty_cache_inactive test_mempool_expandable
        test_mempool_with_allocator test_mempool_limited_memory_with_allocator
    """,
}

FAILING = {
    "It needs work to be still pending, and `host` finishes each call before it returns.": """
        test_caching_pinned_memory test_caching_pinned_memory_multi_gpu TestCuda.test_events
        test_events_wait test_events_multi_gpu_query test_streams_multi_gpu_query
        test_record_stream test_record_stream_on_shifted_view test_to_non_blocking
    """,
    "It expects graphs that share a pool to corrupt each other.": "test_graph_concurrent_replay",
    "It races on purpose, which `sim` reports.": "test_copy_streams",
    "It compiles CUDA C.": "TestCompileKernel.test_compile_kernel* test_graph_external_wait_and_*",
    "It needs cuBLAS or GPUDirect Storage.": """
        test_cublas_workspace_explicit_allocation test_gds_fails_in_ci
    """,
    "It calls the allocator's private checkpoints, which only Inductor's graph trees use.": """
        TestBlockStateAbsorption.test_simple test_allocated_in_middle_of_segment
        test_multiple_middle_allocations test_middle_allocations_contiguous
        test_additional_free_following_checkpoint test_tensor_dies_after_checkpoint
        test_assigning_back_deleter_fns_to_tensor test_check_pool_live_allocations
    """,
    "It counts blocks or segments exactly as PyTorch's own allocator and generators make them.": """
        test_memory_stats_of_multiple_generators_and_graphs test_cachingAllocator_raw_alloc
        test_graph_memory_stats_and_use_result_after_destroy_graph
        test_cuda_graph_allocator_propagates_stream test_allocate_in_thread_to_pool
    """,
    "It counts segments that an earlier test's failure has left.": """
        test_no_triton_on_import test_mempool_ctx_multithread
    """,
    "It expects what PyTorch itself has changed since 2.8.": """
        test_cublas_allow_*_reduced_precision_reduction_get_set test_allocator_settings
        test_host_memory_stats
    """,
    "It expects a variable that only NVIDIA's runtime reads.": "test_cuda_module_loading_env",
    "The error is of the right type, in other words.": "test_stream_compatibility test_graph_error",
    "It expects an error for a call that does no harm here.": """
        test_cuda_graph_raw_graph_keep_graph_false
    """,
    "A graph cannot hold an external event.": "test_graph_timing",
}
