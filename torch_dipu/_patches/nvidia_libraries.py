"""What programs learn, and may still call, of cuDNN, cuBLAS and NVTX."""

from typing import Any

from torch_dipu._patches.replacement import Replacement, Wheels, primitives
from torch_dipu._runtime.markers import markers


def _knob(getter: str, setter: str, default: Any) -> dict[str, Any]:
    """A tuning value of cuDNN's, which scripts set and restore. It changes nothing."""
    value = [default]
    return {getter: lambda: value[0], setter: lambda new: value.__setitem__(0, new)}


def _workspace(library: str, default: int) -> dict[str, Any]:
    """Likewise for cuBLAS, with the default of compute capability 8.0."""
    getter, setter, reset = (
        f"_cuda_{each}{library}WorkspaceSize" for each in ("get", "set", "reset")
    )
    knob = _knob(getter, setter, default)
    return knob | {reset: lambda: knob[setter](default)}


def _absent(target: str, value: Any, wheels: Wheels = Wheels.CUDA) -> Replacement:
    return Replacement(target, value, "NVIDIA's libraries cannot run on this device.", wheels)


def _never(*args: Any, **kwargs: Any) -> bool:
    return False


REPLACEMENTS = [
    *primitives(
        _nvtx=markers,
        _cuda_clearCublasWorkspaces=lambda: None,
        **_knob("_cuda_get_cudnn_benchmark_limit", "_cuda_set_cudnn_benchmark_limit", 10),
        **_knob(
            "_cuda_get_conv_benchmark_empty_cache", "_cudnn_set_conv_benchmark_empty_cache", True
        ),
        **_workspace("Cublas", (4096 * 2 + 16 * 8) * 1024),
        **_workspace("CublasLt", 1024 * 1024),
        _cuda_tunableop_is_enabled=_never,
        _cuda_tunableop_tuning_is_enabled=_never,
        _cuda_record_untuned_is_enabled=_never,
    ),
    Replacement("torch.cuda.nvtx._nvtx", markers, "It is imported by name."),
    _absent("torch._C._has_cudnn", False),
    _absent("torch._C._has_cusparselt", False),
    _absent("torch._C._has_magma", False),
    _absent("torch.cuda.has_magma", False),
    _absent("torch.backends.cudnn.is_acceptable", _never, Wheels.ALL),
    _absent("torch._C._can_use_cudnn_attention", _never),
]
