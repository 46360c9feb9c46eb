"""`apply_feature`: a tool on chosen functions, with no context around the program."""

import contextlib
import functools
import inspect
import pkgutil
import threading
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils._device import _device_constructors

from op_tools._base.call import thread
from op_tools._base.ops import Op, name_of, op_of
from op_tools._base.printing import say
from op_tools._engine.interception import call_with, originals, unwrapped
from op_tools._engine.tool import Tool
from op_tools._results import Results
from op_tools._results.process import flush_logs
from op_tools._tools.catalog import tool_named
from op_tools._tools.cpu_offload import OpFallback

_Function = Callable[..., Any]
_Condition = Callable[..., Any]


class _Target(NamedTuple):
    owner: Any
    attribute: str


class _Patch(NamedTuple):
    feature: "AppliedFeature"
    wrapper: _Function
    previous: Any  # The owner's own attribute, or None if it inherits it.


_patches: dict[_Target, _Patch] = {}


class AppliedFeature(contextlib.AbstractContextManager["AppliedFeature"]):
    """What `apply_feature` has done. As a context manager, it is undone on leaving."""

    def __init__(self, tool: Tool) -> None:
        self._tool = tool

    @property
    def results(self) -> Results:
        return self._tool.results

    def undo(self) -> None:
        """Puts back each function that no later feature has taken over."""
        for target in [target for target, patch in _patches.items() if patch.feature is self]:
            _restore(target)
        flush_logs()

    def __exit__(self, *_: object) -> None:
        self.undo()


def apply_feature(
    ops: Any, feature: str, condition_func: _Condition | None = None, **options: object
) -> AppliedFeature:
    """Replaces `ops` by wrappers that run them under a tool, on every thread.

    `ops` is a dotted name, a function, a module, or a list of those. `condition_func` gets each
    call's arguments, and a false answer leaves the call alone. `options` are the tool's.
    """
    try:
        kind = tool_named(str(feature))
    except ValueError as error:
        raise AssertionError(*error.args) from None  # The type that ditorch raises.
    if condition_func is not None and not callable(condition_func):
        raise TypeError(f"condition_func must be a function, and is {condition_func!r}.")
    tool = kind(**options)
    # PyTorch builds its tables of functions once, and must not find wrappers when it does.
    _device_constructors()
    op_of(torch.nn.functional.relu)
    chosen = ops if isinstance(ops, (list, tuple, set)) else [ops]
    targets = dict.fromkeys(target for item in chosen for target in _targets(item))

    tool._prepare()
    if isinstance(tool, OpFallback):
        tool._moves_random_ops = True
    applied = AppliedFeature(tool)
    for target in targets:
        if target in _patches:
            earlier = _patches[target].feature._tool._name
            _restore(target)
            say(f"op_tools: {tool._name} replaces {earlier} on {name_of(getattr(*target))}")
        _patch(target, applied, condition_func)
    return applied


def _resolve(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"apply_feature cannot find {name!r}: {error}") from None


def _targets(item: Any) -> list[_Target]:
    name = item.strip() if isinstance(item, str) else None
    found = unwrapped(item if name is None else _resolve(name))
    if isinstance(found, (types.ModuleType, type)):
        return _members(found)
    if not callable(found):
        raise TypeError(f"apply_feature takes functions, modules and their names, not {item!r}.")
    op = op_of(found)
    if op.is_ignored and op.name.startswith("torch.Tensor."):
        raise ValueError(f"{op.name} computes nothing, so no tool handles it.")
    if name is None:
        name = f"torch.ops.{op.name}" if hasattr(found, "_op") else op.name
        if "<" in name or unwrapped(_resolve(name)) != found:
            raise ValueError(
                f"{name} cannot be replaced, since it is not an attribute of a module or a class. "
                "Give the dotted name by which the program calls it."
            )
    # Reports say `torch.functional.einsum`, while programs call `torch.einsum`.
    others = sorted(op.other_names) if name == op.name else []
    paths = (path.rpartition(".") for path in (name, *others))
    return [_Target(_resolve(owner), attribute) for owner, _, attribute in paths]


def _members(owner: types.ModuleType | type) -> list[_Target]:
    """PyTorch's public ops there, or the functions that any other module or class defines."""
    home = owner.__module__ if isinstance(owner, type) else owner.__name__
    targets = []
    for attribute in dir(owner):
        member = unwrapped(inspect.getattr_static(owner, attribute, None))
        member = member.__func__ if isinstance(member, (staticmethod, classmethod)) else member
        if not inspect.isroutine(member) or not callable(member):
            continue
        if home.partition(".")[0] == "torch":
            is_op = not (op_of(member).is_ignored or op_of(member).is_foreign)
            is_chosen = is_op and not attribute.startswith("_")
        else:
            is_own = getattr(member, "__module__", None) == home
            is_chosen = is_own and not attribute.startswith("__")
        if is_chosen:
            targets.append(_Target(owner, attribute))
    if not targets:
        raise ValueError(f"{owner!r} has no functions to apply a feature to. Name one itself.")
    return targets


def _patch(target: _Target, applied: AppliedFeature, condition: _Condition | None) -> None:
    stored = inspect.getattr_static(*target, None) or getattr(*target)
    is_decorated = isinstance(stored, (staticmethod, classmethod))
    function = unwrapped(stored.__func__ if is_decorated else stored)
    wrapper = _wrap(function, applied, condition)
    originals[wrapper] = function
    _patches[target] = _Patch(applied, wrapper, vars(target.owner).get(target.attribute))
    if is_decorated:
        setattr(*target, type(stored)(wrapper))
    elif isinstance(target.owner, type) and not hasattr(stored, "__get__"):
        setattr(*target, staticmethod(wrapper))  # It was not bound to `self` before either.
    else:
        setattr(*target, wrapper)


def _restore(target: _Target) -> None:
    patch = _patches.pop(target)
    del originals[patch.wrapper]
    if patch.previous is None:
        delattr(*target)
    else:
        setattr(*target, patch.previous)


def _wrap(function: _Function, applied: AppliedFeature, condition: _Condition | None) -> _Function:
    op = op_of(function)
    if op.is_ignored:  # A function of PyTorch's that is no op, such as a module's `forward`.
        op = Op(op.name, op.word, is_foreign=True)
    # Other modes call a function again by its name, which now leads here.
    running = threading.local()

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or thread.is_busy or getattr(running, "is_on", False):
            return function(*args, **kwargs)
        running.is_on = True
        try:
            # A name that was imported from its module keeps the wrapper after an undo.
            if wrapper in originals and _holds(condition, args, kwargs):
                return call_with([applied._tool], op, function, args, kwargs)
            return function(*args, **kwargs)
        finally:
            running.is_on = False

    return wrapper


def _holds(condition: _Condition | None, args: Any, kwargs: Any) -> bool:
    thread.is_busy = True
    try:
        return condition is None or bool(condition(*args, **kwargs))
    finally:
        thread.is_busy = False
