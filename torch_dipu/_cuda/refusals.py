"""The primitives that dipu does not supply. Each says so, instead of reaching NVIDIA's runtime."""

from collections.abc import Iterable

import torch

from torch_dipu._cuda.replacement import Replacement, refusal

_NEEDS_NVIDIA = "it needs NVIDIA's runtime and libraries."
_NO_GRAPHS = "dipu does not capture CUDA graphs. Run the work eagerly."

# What PyTorch's Python code calls and the CPU wheel lacks. The CUDA wheel's are found by name.
_MISSING_FROM_CPU_WHEEL = """
    beginAllocateCurrentStreamToPool checkPoolLiveAllocations getAllocator getCheckpointState
    getCompiledVersion getCublasLtWorkspaceSize getCublasWorkspaceSize getCurrentBlasHandle
    getCurrentSolverHandle getHipblasltVersion jiterator_compile_and_launch_kernel lock_mutex
    record_untuned_enable resetCublasLtWorkspaceSize resetCublasWorkspaceSize setCheckpointPoolState
    setCublasLtWorkspaceSize setCublasWorkspaceSize tunableop_enable
    tunableop_get_cublaslt_requested_algo_count tunableop_get_filename
    tunableop_get_max_tuning_duration tunableop_get_max_tuning_iterations tunableop_get_results
    tunableop_get_rotating_buffer_size tunableop_get_validators tunableop_read_file
    tunableop_get_rotation_buffer_size tunableop_set_rotation_buffer_size
    tunableop_set_cublaslt_requested_algo_count tunableop_set_filename
    tunableop_set_max_tuning_duration tunableop_set_max_tuning_iterations
    tunableop_set_numerical_check_tolerances tunableop_set_rotating_buffer_size
    tunableop_tuning_enable unlock_mutex
"""


def _refused(target: str, advice: str) -> Replacement:
    return Replacement(target, refusal(target, advice), advice)


def _unconstructible(cls: str, advice: str) -> Replacement:
    return Replacement(f"{cls}.__new__", staticmethod(refusal(cls, advice)), advice)


def for_all_but(supplied: Iterable[Replacement]) -> list[Replacement]:
    names = {f"_cuda_{name}" for name in _MISSING_FROM_CPU_WHEEL.split()}
    names.update(
        name
        for name, value in vars(torch._C).items()
        if name.startswith(("_cuda_", "_nccl_"))
        and not name.startswith("_nccl_version")
        and not isinstance(value, type)
    )
    refusals = [
        *(_refused(f"torch._C.{name}", _NEEDS_NVIDIA) for name in sorted(names)),
        _unconstructible("torch.cuda.CUDAGraph", _NO_GRAPHS),
        _refused("torch.cuda.graphs._graph_pool_handle", _NO_GRAPHS),
    ]
    taken = {replacement.target for replacement in supplied}
    return [each for each in refusals if each.target not in taken]
