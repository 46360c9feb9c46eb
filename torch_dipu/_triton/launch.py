"""Launches a kernel as a fallback of the op `triton::NAME`."""

import functools
import itertools
import operator
import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.runtime.interpreter import TensorHandle
from triton.runtime.jit import TensorWrapper, mangle_type
from triton.tools.tensor_descriptor import TensorDescriptor

from torch_dipu import _C
from torch_dipu._runtime.frames import hidden_from_dynamo
from torch_dipu._runtime.identity import is_ours
from torch_dipu._runtime.settings import setting
from torch_dipu._triton.builder import Builder
from torch_dipu._triton.memory import KernelFault, Memory, pointer_to
from torch_dipu._triton.numbers import encode
from torch_dipu._triton.semantic import Semantic
from torch_dipu._triton.walker import Walker, as_argument, tuple_of

_USUAL_OPTIONS = {"num_warps": 4, "num_stages": 3, "num_ctas": 1}


@functools.cache
def _say_once(vendor: str) -> None:
    print(
        f"dipu: Triton has no compiler for vendor {vendor}, so its kernels are interpreted on the "
        "CPU. That is hundreds or thousands of times slower than PyTorch's own ops, so keep the "
        "sizes small.",
        file=sys.stderr,
    )


def _type_named(name: str) -> Any:
    return tl.str_to_ty(name, None)


class _Arguments:
    """A launch's arguments as Triton's values, typed as its compiler would type them."""

    def __init__(self, kernel: Any, given: dict[str, Any]) -> None:
        self.tensors: list[torch.Tensor] = []
        self.names: list[str] = []
        self.values = {
            each.name: tl.constexpr(given[each.name])
            if each.is_constexpr
            else self._convert(given[each.name], each)
            for each in kernel.params
        }

    def _convert(self, value: Any, parameter: Any) -> Any:
        annotation = parameter.annotation_type
        if isinstance(value, tuple):
            return tuple_of([self._convert(each, parameter) for each in value], like=value)
        if isinstance(value, TensorDescriptor):
            return self._descriptor(value, parameter)
        if hasattr(value, "data_ptr"):
            dtype = _type_named(annotation or mangle_type(value))
            pointer = np.array([self._pointer(value, parameter.name)], np.uint64)
            return tl.tensor(TensorHandle(pointer, dtype), dtype)
        # An integer that is 1 becomes a constant, and kernels count on that for strides.
        kind = mangle_type(value, specialize=not (annotation or parameter.do_not_specialize))
        if kind == "constexpr":
            return as_argument(value)
        dtype = _type_named(annotation or kind)
        return tl.tensor(encode(np.array([value]), dtype), dtype)

    def _descriptor(self, value: TensorDescriptor, parameter: Any) -> Any:
        return Semantic(Builder({})).make_tensor_descriptor(
            self._convert(value.base, parameter),
            *(
                [*map(tl.constexpr, each)]
                for each in (value.shape, value.strides, value.block_shape)
            ),
            value.padding,
        )

    def _pointer(self, value: Any, name: str) -> int:
        tensor = value.base if isinstance(value, TensorWrapper) else value
        address = int(tensor.data_ptr())
        if not isinstance(tensor, torch.Tensor) or (address == 0 and not is_ours(tensor.device)):
            return address
        if not is_ours(tensor.device) and not tensor.is_pinned():
            raise ValueError(
                f"Pointer argument '{name}' cannot be accessed from Triton: it is on "
                f"{tensor.device}. Move it to the device."
            )
        if _C.is_tiled(tensor):
            raise ValueError(
                f"Pointer argument '{name}' is in a tiled format, so its strides do not describe "
                "its memory. Cast it back with torch_dipu.native_memory_format_cast."
            )
        self.tensors.append(tensor)
        self.names.append(name)
        return pointer_to(len(self.tensors) - 1, int(tensor.storage_offset()) * tensor.itemsize)


def _located(error: Exception, kernel: Any, walker: Walker) -> Exception:
    if isinstance(error, CompilationError) or walker.cur_node is None:
        return error
    if not isinstance(error, RuntimeError):
        return CompilationError(walker.jit_fn.src, walker.cur_node, repr(error))
    if not isinstance(error, KernelFault | NotImplementedError):
        return error  # The device's own.
    line = walker.begin_line + getattr(walker.cur_node, "lineno", 1)
    return type(error)(
        f"Triton kernel {kernel.__name__}, program {walker.builder.grid_idx}, at "
        f"{walker.file_name}:{line}: {error}"
    )


@hidden_from_dynamo
def _interpret(
    kernel: Any,
    values: dict[str, Any],
    grid: Sequence[int],
    options: dict[str, Any],
    pinned: list[torch.Tensor | None],
    names: list[str],
    on_device: list[torch.Tensor],
) -> None:
    """Runs the programs one after another. If one fails, no tensor changes."""
    rest = iter(on_device)
    memory = Memory([next(rest) if each is None else each for each in pinned], names)
    builder = Builder(options)
    builder.memory = memory
    builder.set_grid_dim(*grid)
    walker = Walker(builder)
    try:
        with np.errstate(all="ignore"), torch._C.DisableTorchFunction():
            # A GPU starts them with the first axis running fastest, and some wait for earlier ones.
            for z, y, x in itertools.product(*map(range, reversed(grid))):
                builder.set_grid_idx(x, y, z)
                walker.call_JitFunction(kernel, [], values)
    except Exception as error:
        located = _located(error, kernel, walker)
        if located is error:
            raise
        raise located from (error if triton.knobs.compilation.front_end_debugging else None)
    memory.upload()


def _launch(
    kernel: Any, given: dict[str, Any], grid: Sequence[int], options: dict[str, Any]
) -> None:
    if not 1 <= len(grid) <= 3:
        raise ValueError(f"A grid has one to three sizes, not {len(grid)}.")
    sizes = [*map(operator.index, grid), 1, 1][:3]
    arguments = _Arguments(kernel, given)
    # A graph keeps `run`, which must not keep the device's tensors: their memory may be its own.
    pinned = [each if each.is_cpu else None for each in arguments.tensors]
    run = functools.partial(
        _interpret, kernel, arguments.values, sizes, options, pinned, arguments.names
    )
    if setting("DIPU_ON_FALLBACK") not in ("SILENT", "ERROR"):
        _say_once(_C.vendor().name)
    on_device = [each for each in arguments.tensors if not each.is_cpu]
    _C.launch_python_kernel("triton", kernel.__name__, on_device, run)


class InterpretedKernel:
    """What a launch returns in place of the compiled kernel, whose figures size some grids."""

    n_regs, n_spills, n_max_threads = 32, 0, 1024

    def __init__(self, kernel: Any, given: dict[str, Any], options: dict[str, Any]) -> None:
        self.name = kernel.__name__
        self.asm: dict[str, str] = {}
        self.metadata = SimpleNamespace(**options, name=self.name, shared=1024)
        self._kernel = kernel
        self._constants = {
            each.name: given[each.name] for each in kernel.params if each.is_constexpr
        }

    def _init_handles(self) -> None:
        """Programs call it to load the binary."""

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        def launch(*args: Any, stream: Any = None) -> None:
            names = self._kernel.arg_names
            if len(args) < len(names):  # Older programs leave the constants out.
                names = [name for name in names if name not in self._constants]
            given = dict(zip(names, args, strict=True)) | self._constants
            _launch(self._kernel, given, grid, vars(self.metadata))

        return launch


def run_kernel(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    """In place of `JITFunction.run`."""
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    options = {name: kwargs.pop(name) for name in kwargs.keys() - kernel.arg_names}
    bound = kernel.signature.bind(*args, **kwargs)
    bound.apply_defaults()
    given = dict(bound.arguments)
    is_debugged = bool(options.get("debug", kernel.debug) or triton.knobs.runtime.debug)
    options = _USUAL_OPTIONS | options | {"debug": is_debugged}
    if not warmup:
        _launch(kernel, given, grid(given) if callable(grid) else grid, options)
    return InterpretedKernel(kernel, given, options)


def run_untuned(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """In place of `Autotuner.run`. The first configuration that the kernel accepts is taken."""
    tuner.nargs = positional = dict(zip(tuner.arg_names, args, strict=False))
    configs = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
    tuner.nargs = None
    for config in configs:
        tuner.best_config = config
        if config.pre_hook is not None:
            config.pre_hook(positional | kwargs | config.all_kwargs())
        try:
            return tuner.fn.run(*args, **kwargs, **config.all_kwargs())
        except CompileTimeAssertionFailure:
            if config is configs[-1]:
                raise
    raise ValueError(f"Pruning left {tuner.base_fn.__name__} no configuration.")
