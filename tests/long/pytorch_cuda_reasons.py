"""Why tests of PyTorch's test_cuda.py and test_cuda_multigpu.py are not run, or fail.

Each reason has the ends of the tests' names, as shell patterns.
"""

LEFT_OUT = {
    "It needs many GiB.": """
        test_randint_generation_for_large_numel test_randint_randomness_for_large_range
        test_random_no_reused_random_states* test_cuda_kernel_loop_overflow* test_max_large_axis
        test_huge_index
    """,
    "It takes minutes on a CPU.": """
        test_cublas_multiple_threads_same_device test_cusparse_multiple_threads_same_device
        test_cudnn_multiple_threads_same_device test_allocator_fuzz
    """,
    "It downloads a script to draw a flame graph.": "test_memory_snapshot",
    "It spends minutes compiling C++ that needs libtorch_cuda or CUDA's toolkit.": """
        test_cpp_memory_snapshot_pickle test_mempool_empty_cache_inactive test_mempool_expandable
        test_mempool_with_allocator test_mempool_limited_memory_with_allocator
    """,
}

FAILING = {}
