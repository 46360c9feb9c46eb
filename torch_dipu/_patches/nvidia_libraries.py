"""What programs learn, and may still call, of NVIDIA's runtime, cuDNN, cuBLAS and NVTX."""

from typing import Any

import torch

from torch_dipu._patches.replacement import Replacement, Wheels, primitives, refusal
from torch_dipu._runtime.markers import markers


class _NoNvmlError(NotImplementedError, ModuleNotFoundError):
    """PyTorch raises the second without pynvml, and loggers catch it."""


class _Runtime:
    """What `torch.cuda.cudart()` returns."""

    class cudaError(int):
        success = 0

    def cudaGetErrorString(self, code: int) -> str:
        return "no error" if code == self.cudaError.success else "unrecognized error code"

    def cudaMemGetInfo(self, index: int) -> tuple[int, int]:
        return torch.accelerator.get_memory_info(index)

    # With no profiler attached, NVIDIA's do nothing either.
    def cudaProfilerStart(self) -> int:
        return self.cudaError.success

    cudaProfilerStop = cudaProfilerStart

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("cuda"):
            raise AttributeError(name)
        return refusal(f"cudart().{name}", "it needs NVIDIA's runtime. Use torch.cuda's own calls.")


def _knob(getter: str, setter: str, default: Any) -> dict[str, Any]:
    """A tuning value of cuDNN's, which scripts set and restore. It changes nothing."""
    value = [default]
    return {getter: lambda: value[0], setter: lambda new: value.__setitem__(0, new)}


def _absent(target: str, value: Any, wheels: Wheels = Wheels.CUDA) -> Replacement:
    return Replacement(target, value, "NVIDIA's libraries cannot run on this device.", wheels)


def _never(*args: Any, **kwargs: Any) -> bool:
    return False


_RUNTIME = _Runtime()

REPLACEMENTS = [
    *primitives(
        _cudart=_RUNTIME,
        _nvtx=markers,
        _cuda_clearCublasWorkspaces=lambda: None,
        **_knob("_cuda_get_cudnn_benchmark_limit", "_cuda_set_cudnn_benchmark_limit", 10),
        **_knob(
            "_cuda_get_conv_benchmark_empty_cache", "_cudnn_set_conv_benchmark_empty_cache", True
        ),
        _cuda_tunableop_is_enabled=_never,
        _cuda_tunableop_tuning_is_enabled=_never,
        _cuda_record_untuned_is_enabled=_never,
    ),
    Replacement("torch.cuda._cudart", _RUNTIME, "It is imported by name."),
    Replacement("torch.cuda.nvtx._nvtx", markers, "It is imported by name."),
    Replacement(
        "torch.cuda._get_pynvml_handler",
        refusal(
            "NVML",
            "it describes NVIDIA's GPUs. For memory, use torch.cuda.mem_get_info.",
            _NoNvmlError,
        ),
        "Load, temperature and power would be those of another device.",
    ),
    _absent("torch._C._has_cudnn", False),
    _absent("torch._C._has_cusparselt", False),
    _absent("torch._C._has_magma", False),
    _absent("torch.cuda.has_magma", False),
    _absent("torch.backends.cudnn.is_acceptable", _never, Wheels.ALL),
    _absent("torch._C._can_use_cudnn_attention", _never),
]
