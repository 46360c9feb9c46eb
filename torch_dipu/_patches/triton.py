"""Sends Triton's kernels to the interpreter, and says what to install where there is no Triton."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from torch_dipu._patches.late import LateReplacement
from torch_dipu._patches.replacement import refusal
from torch_dipu._runtime.frames import hidden_from_dynamo
from torch_dipu._runtime.identity import MOCKS_CUDA, is_ours

_Function = Callable[..., Any]

# These try their kernels, and after a RuntimeError take a path that beats the interpreter.
_MODULES_WITH_A_FALLBACK = ("whisper.triton_ops",)


def _is_for_the_device(arguments: Any) -> bool:
    if MOCKS_CUDA:
        return True
    # Descriptors and reinterpreted tensors keep theirs in `base`.
    values = (getattr(each, "base", each) for each in tree_leaves(arguments))
    return any(isinstance(each, torch.Tensor) and is_ours(each.device) for each in values)


def _interpreting(run: _Function, ours: str) -> _Function:
    @functools.wraps(run)
    @hidden_from_dynamo
    def run_in_the_interpreter(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not _is_for_the_device([args, kwargs]):
            return run(self, *args, **kwargs)
        if self.fn.__module__ in _MODULES_WITH_A_FALLBACK:
            refusal("Triton's compiler", "the library's other path is the faster one.")()
        from torch_dipu._triton import launch

        return getattr(launch, ours)(self, *args, **kwargs)

    return run_in_the_interpreter


def _keeping_signs(to_ir: _Function) -> _Function:
    @functools.wraps(to_ir)
    def to_builders_type(self: Any, builder: Any) -> Any:
        return self if getattr(builder, "takes_tritons_types", False) else to_ir(self, builder)

    return to_builders_type


def _create_driver() -> Any:
    from torch_dipu._triton.driver import Driver

    return Driver()


def _knowing_kernels(wrap: _Function) -> _Function:
    @functools.wraps(wrap)
    def wrap_value(self: Any, value: Any) -> Any:
        runtime = sys.modules.get("triton.runtime")
        if runtime is None or not isinstance(value, runtime.JITFunction | runtime.Autotuner):
            return wrap(self, value)
        from torch._dynamo.guards import GuardBuilder
        from torch._dynamo.variables.functions import TritonKernelVariable

        self.install_guards(GuardBuilder.ID_MATCH)
        return TritonKernelVariable(value, None, None, source=self.source)

    return wrap_value


class _MissingTriton:
    """Comes after Python's finders. It finds nothing, but adds advice to an import's error."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> None:
        # Libraries probe with importlib.util.find_spec, which must go on answering None.
        asker = sys._getframe(1).f_back if name == "triton" else None
        if asker is None or asker.f_code.co_name != "_find_and_load_unlocked":
            return
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        if not any(each.find_spec(name, path, target) for each in later):
            raise ModuleNotFoundError(
                "No module named 'triton'. PyTorch's CPU wheel does not bring it. After "
                "`pip install triton`, dipu runs its kernels slowly on the CPU.",
                name=name,
            )


def install() -> None:
    sys.meta_path.append(_MissingTriton())


_NO_COMPILER = "It would compile for NVIDIA's GPUs."
_PROBE = "Libraries ask it whether to prefer their Triton kernels to PyTorch's ops."

LATE_REPLACEMENTS = [
    LateReplacement(
        "triton.runtime.jit",
        "JITFunction.run",
        functools.partial(_interpreting, ours="run_kernel"),
        _NO_COMPILER,
    ),
    LateReplacement(
        "triton.runtime.autotuner",
        "Autotuner.run",
        functools.partial(_interpreting, ours="run_untuned"),
        "Timing the interpreter would take minutes, and leave its times in Triton's cache.",
    ),
    LateReplacement(
        "triton.language.core",
        "dtype.to_ir",
        _keeping_signs,
        "It drops the signs of integers, which the interpreter needs.",
    ),
    LateReplacement(
        "torch._dynamo.variables.builder",
        "VariableBuilder._wrap",
        _knowing_kernels,
        "Dynamo knows a kernel only if has_triton(), which would draw libraries to Triton.",
    ),
]

# For where "cuda" means the device.
MOCKING_LATE_REPLACEMENTS = [
    LateReplacement(
        "triton.runtime.driver",
        "_create_driver",
        lambda _: _create_driver,
        "It would load libcuda.",
    ),
    LateReplacement(
        "triton.backends.nvidia.driver",
        "CudaDriver.is_active",
        lambda _: staticmethod(lambda: False),
        _PROBE,
    ),
    LateReplacement(
        "transformers.quantizers.quantizer_mxfp4",
        "is_triton_available",
        lambda _: lambda *args, **kwargs: False,
        _PROBE,
    ),
]
