"""The one way in which calls reach tools: a function mode for each thread, or a wrapper."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from op_tools._base.call import Call, Proceed, products_of, thread
from op_tools._base.devices import CPU, exists, named_device
from op_tools._base.location import stack_text, users_line
from op_tools._base.ops import Op, op_of
from op_tools._base.printing import say
from op_tools._base.settings import current_settings
from op_tools._base.trees import Args, Kwargs, distinct, gather_tensors
from op_tools._engine.backward import Boundary, is_batched_pass
from op_tools._results.process import save_progress

if TYPE_CHECKING:
    from op_tools._engine.tool import Tool

_Function = Callable[..., Any]

# `apply_feature`'s wrappers. PyTorch looks some functions up by name, and so hands those to modes.
originals: dict[_Function, _Function] = {}
_BACKWARDS = ("torch.Tensor.backward", "torch.autograd.backward", "torch.autograd.grad")

_are_transforms_active = torch._C._are_functorch_transforms_active
_is_tracing = torch._C._is_tracing
_task_id = torch._C._current_graph_task_id


def _in_order(tools: Sequence["Tool"]) -> list["Tool"]:
    """Innermost first."""
    return sorted(dict.fromkeys(tools), key=lambda tool: -tool._depth)


def _is_hidden_in_backward() -> bool:
    """For a call that is batched, or that a dispatch mode makes as part of another op."""
    inside_an_op = torch._C.DispatchKey.PythonTLSSnapshot
    return torch._C._dispatch_tls_is_dispatch_key_excluded(inside_an_op) or is_batched_pass()


def _handle(tools: list["Tool"], op: Op, function: _Function, args: Args, kwargs: Kwargs) -> Any:
    tensors: list[torch.Tensor] = []
    has_values = gather_tensors((*args, *kwargs.values()) if kwargs else args, tensors)
    if not has_values or _are_transforms_active() or _is_tracing():
        return function(*args, **kwargs)
    for tensor in tensors:
        if not tensor.is_cpu:
            device = tensor.device
            break
    else:
        device = named_device(args, kwargs) or CPU
        if device.type == "cpu":
            device = CPU  # Without any index.
        elif not exists(device):  # It is "meta", or the op has an error to raise.
            return function(*args, **kwargs)

    def run(args: Args, kwargs: Kwargs) -> Any:
        thread.is_busy = False
        try:
            return function(*args, **kwargs)
        finally:
            thread.is_busy = True

    settings = current_settings()
    call = None
    proceed: Proceed = run
    follows_backward = prints_stack = False
    for tool in tools:
        if tool._accept(settings, op, device, args, kwargs):
            call = call or Call(op, function, device, op.may_write(args, kwargs))
            call.tools.append(tool._name)
            if tool._shows_location and not call.location:
                call.location = users_line()
            proceed = functools.partial(tool._forward, call, proceed)
            follows_backward |= tool._follows_backward
            prints_stack |= tool._options.print_stack
    if call is None:
        return function(*args, **kwargs)
    if prints_stack:
        say(stack_text())
    thread.is_busy = True
    is_watched = False
    try:
        if not (follows_backward and torch.is_grad_enabled()):
            return proceed(args, kwargs)
        boundary = Boundary(distinct(tensors), call.may_write)
        result = proceed(args, kwargs)
        if call.listeners:
            is_watched = boundary.watch(call, products_of(op, args, result))
        return result
    finally:
        thread.is_busy = False
        if not is_watched:
            call.listeners.clear()  # What they have kept back for a backward is final now.
        save_progress(op.name, call.tools)


class _Mode(TorchFunctionMode):
    """A thread's tools. Autograd carries it to its own threads."""

    def __init__(self) -> None:
        self.started: list[Tool] = []  # With repeats, for blocks that nest.
        self.tools: list[Tool] = []

    def __torch_function__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if is_dynamo_compiling():
            return func(*args, **kwargs)
        if originals:
            func = originals.get(func, func)
        op = op_of(func)
        if not (op.is_ignored or thread.is_busy or (_task_id() != -1 and _is_hidden_in_backward())):
            return _handle(self.tools, op, func, args, kwargs)
        if op.name in _BACKWARDS:
            return self._run_backward(func, args, kwargs)
        return func(*args, **kwargs)

    def _run_backward(self, function: _Function, args: Args, kwargs: Kwargs) -> Any:
        _local.entering_engine = self
        try:
            return function(*args, **kwargs)
        finally:
            _local.entering_engine = None


class _Owner:
    """Takes a mode off its thread while Python can still do so safely: as the thread ends."""

    def __init__(self, mode: _Mode) -> None:
        self._mode, self._thread = mode, threading.get_ident()

    def __del__(self, ident: Callable[[], int] = threading.get_ident) -> None:
        if self._mode.tools and ident() == self._thread and not sys.is_finalizing():
            _remove(self._mode)


class _Local(threading.local):
    entering_engine: _Mode | None = None
    owner: _Owner | None = None


_local = _Local()


@functools.cache
def _stay_on_in_backward() -> None:
    """PyTorch takes a mode off while it handles `backward`, and so for the whole pass.

    Checkpointing would then recompute without the tools' moves and casts, and Python autograd
    functions would go unseen. Only the engine's entry lies past the last dispatch to modes.
    """
    run_engine = torch.autograd._engine_run_backward

    @functools.wraps(run_engine)
    def run_engine_with_tools(*args: Any, **kwargs: Any) -> Any:
        mode, _local.entering_engine = _local.entering_engine, None
        with mode or contextlib.nullcontext():
            return run_engine(*args, **kwargs)

    torch.autograd._engine_run_backward = run_engine_with_tools


def _current_mode() -> _Mode | None:
    return next((m for m in _get_current_function_mode_stack() if isinstance(m, _Mode)), None)


def _set_stack(modes: list[Any]) -> None:
    for _ in range(torch._C._len_torch_function_stack()):
        torch._C._pop_torch_function_stack()
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)


def _remove(mode: _Mode) -> None:
    _set_stack([other for other in _get_current_function_mode_stack() if other is not mode])


def start(tool: "Tool") -> None:
    _stay_on_in_backward()
    mode = _current_mode()
    if mode is None:
        mode = _Mode()
        # Other modes pop the top when they end, so ours goes under them. Only the one of
        # `set_default_device` insists on the very bottom.
        stack = _get_current_function_mode_stack()
        default_device = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
        position = 1 if stack and stack[0] is default_device else 0
        _set_stack([*stack[:position], mode, *stack[position:]])
        _local.owner = _Owner(mode)
    mode.started.append(tool)
    mode.tools = _in_order(mode.started)


def stop(tool: "Tool") -> bool:
    """False if the tool is not running on this thread."""
    mode = _current_mode()
    if mode is None or tool not in mode.started:
        return False
    mode.started.remove(tool)
    mode.tools = _in_order(mode.started)
    if not mode.tools:
        _remove(mode)
    return True


def call_with(
    extra: Sequence["Tool"], op: Op, function: _Function, args: Args, kwargs: Kwargs
) -> Any:
    """Makes one call under the `extra` tools, together with the thread's where it is an op."""
    if op.is_foreign or _current_mode() is None:
        # The thread's tools see the ops inside a foreign function instead.
        return _handle(_in_order(extra), op, function, args, kwargs)
    return call_as_one_op(op, function, args, kwargs, extra)


def call_as_one_op(
    op: Op, function: _Function, args: Args, kwargs: Kwargs, extra: Sequence["Tool"] = ()
) -> Any:
    """Makes a call that the thread's tools see as a whole, even if the function is foreign."""
    mode, stack = _current_mode(), _get_current_function_mode_stack()
    tools = _in_order([*mode.tools, *extra] if mode else extra)
    _set_stack([other for other in stack if other is not mode])
    try:
        return _handle(tools, op, function, args, kwargs)
    finally:
        _set_stack(stack)


def unwrapped(value: Any) -> Any:
    """The function inside a wrapper of `apply_feature`'s. Anything else stays as it is."""
    return originals.get(value, value) if isinstance(value, FunctionType) else value
