"""Triton's front end, made to follow a kernel's branches and loops instead of compiling them."""

import ast
import copy
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import triton.language as tl
from triton.compiler.code_generator import CodeGenerator
from triton.language.core import _unwrap_if_constexpr, base_value, is_builtin

from torch_dipu._triton import libdevice
from torch_dipu._triton.builder import Builder
from torch_dipu._triton.numbers import decode, encode
from torch_dipu._triton.semantic import Diverged, Semantic, map_scalars


class _Returned(Exception):
    """Its argument is the function's result."""


class _PlainAssignments(ast.NodeTransformer):
    """The front end does this too, but by a deep copy each time that it meets one."""

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        old = copy.copy(node.target)
        old.ctx = ast.Load()
        value = ast.copy_location(ast.BinOp(old, node.op, node.value), node)
        return ast.copy_location(ast.Assign([node.target], value), node)


@functools.lru_cache(maxsize=1024)
def _statements_of(source: str) -> list[ast.stmt]:
    return list(_PlainAssignments().visit(ast.parse(source)).body[0].body)


@functools.lru_cache(maxsize=1024)
def _parameters_of(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def as_argument(value: Any) -> Any:
    """Whatever is no tensor reaches a function as a constant."""
    if isinstance(value, tuple):
        return tuple_of([as_argument(each) for each in value], like=value)
    is_ready = isinstance(value, base_value) and not isinstance(value, tl.dtype)
    return value if is_ready else tl.constexpr(value)


def tuple_of(items: list[Any], like: tuple[Any, ...]) -> Any:
    fields = getattr(like, "_fields", None)
    return tl.tuple(items, tl.tuple_type([each.type for each in items], fields))


class Walker(CodeGenerator):  # type: ignore[misc]
    """Runs functions. After an exception, `jit_fn` and `cur_node` say where it was raised."""

    def __init__(self, builder: Builder) -> None:
        # The base's constructor would make MLIR's builder.
        self.builder, self.semantic = builder, Semantic(builder)
        self.jit_fn: Any = None
        self.cur_node: ast.AST | None = None
        self.gscope: dict[str, Any] = {}
        self.lscope: dict[str, Any] = {}
        self.local_defs: dict[str, Any] = {}
        self.pending_annotations: dict[str, Any] = {}
        self._visitors: dict[type, Callable[[Any], Any]] = {type(None): lambda _: None}

    @property
    def file_name(self) -> str:
        return str(self.jit_fn.fn.__code__.co_filename)

    @property
    def begin_line(self) -> int:
        """Of the file, before the one with `def`."""
        lines = [line.lstrip() for line in self.jit_fn.raw_src]
        decorators = next(i for i, line in enumerate(lines) if line.startswith("def "))
        return int(self.jit_fn.starting_line_number + decorators - 1)

    def visit(self, node: ast.AST | None) -> Any:
        kind = type(node)
        if kind not in self._visitors:
            visitor = getattr(self, f"visit_{kind.__name__}", None)
            self._visitors[kind] = visitor or self.generic_visit
        return self._visitors[kind](node)

    def visit_compound_statement(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.cur_node = statement
            self.visit(statement)

    def dereference_name(self, name: str) -> Any:
        for scope in (self.lscope, self.gscope, self.builtin_namespace):
            if name in scope:
                return scope[name]
        raise NameError(f"{name} is not defined")

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if self.visit(node.annotation) is tl.constexpr:
            self.lscope.pop(self.visit(node.target), None)  # A loop defines it at each turn.
        return super().visit_AnnAssign(node)

    # Calls

    def call_JitFunction(self, fn: Any, args: Any, kwargs: Any, caller_context: Any = None) -> Any:
        fn = _unwrap_if_constexpr(fn)
        bound = fn.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        caller = self.jit_fn, self.cur_node, self.gscope, self.lscope
        self.jit_fn, self.gscope = fn, fn.get_capture_scope()
        self.lscope = {name: as_argument(value) for name, value in bound.arguments.items()}
        result = None
        try:
            self.visit_compound_statement(_statements_of(fn.src))
        except _Returned as returned:
            (result,) = returned.args
        except Diverged:
            self.jit_fn, self.cur_node, self.gscope, self.lscope = caller
            raise
        self.jit_fn, self.cur_node, self.gscope, self.lscope = caller
        return result

    def visit_Return(self, node: ast.Return) -> None:
        raise _Returned(self.visit(node.value))

    def call_Function(self, node: ast.AST, fn: Any, args: list[Any], kws: dict[str, Any]) -> Any:
        """Calls built-ins itself, since the base reads their signatures anew and wraps errors."""
        function = fn.__func__ if inspect.ismethod(fn) else fn
        if not inspect.isfunction(function):
            return super().call_Function(node, fn, args, kws)
        if module := self.builder.module_map.get(function.__module__):
            fn = function = getattr(module, function.__name__)
        if fn is tl.core.map_elementwise:
            return self._map_elementwise(*args, **kws)
        if not is_builtin(function) and not isinstance(getattr(fn, "__self__", None), base_value):
            return super().call_Function(node, fn, args, kws)
        wanted = _parameters_of(function)
        hidden = {"_semantic": self.semantic, "_generator": self}
        result = fn(*args, **kws, **{name: hidden[name] for name in wanted & hidden.keys()})
        return tl.tuple(result) if isinstance(result, tuple) else result

    def _map_elementwise(self, function: Any, *inputs: Any, pack: Any = 1) -> Any:
        if _unwrap_if_constexpr(pack) != 1:
            raise libdevice.unsupported("map_elementwise with a pack above 1")
        results = map_scalars(
            self,
            function,
            np.broadcast_arrays(*(each.handle.data for each in inputs)),
            [each.dtype for each in inputs],
        )
        tensors = [tl.tensor(r, tl.block_type(r.dtype, list(r.data.shape))) for r in results]
        return tensors[0] if len(tensors) == 1 else tl.tuple(tensors)

    # Branches and loops

    def _number_in(self, value: Any) -> Any:
        if not isinstance(value, tl.tensor):
            return _unwrap_if_constexpr(value)
        if value.type.is_block() and value.type.numel != 1:
            raise TypeError(f"A condition or a loop's bound must be a scalar, not {value.type}")
        if value.handle.data.size > 1:
            raise Diverged
        return decode(value.handle).item()

    def visit_If(self, node: ast.If) -> None:
        is_true = self._number_in(self.visit(node.test))
        self.visit_compound_statement(node.body if is_true else node.orelse)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        condition = self.visit(node.test)
        value = self.visit(node.body if self._number_in(condition) else node.orelse)
        return self.semantic.to_tensor(value) if isinstance(condition, tl.tensor) else value

    def visit_While(self, node: ast.While) -> None:
        while self._number_in(self.visit(node.test)):
            self.visit_compound_statement(node.body)

    def visit_For(self, node: ast.For) -> None:
        for value in self._values_of_loop(node.iter):
            self.lscope[self.visit(node.target)] = value
            self.visit_compound_statement(node.body)

    def _values_of_loop(self, call: Any) -> Iterable[Any]:
        kind = self.visit(call.func)
        if kind not in (range, tl.range, tl.static_range):
            raise TypeError("A loop must be over range, tl.range or tl.static_range")
        keywords = dict(map(self.visit, call.keywords))
        loop = (tl.range if kind is range else kind)(*map(self.visit, call.args), **keywords)
        bounds = [loop.start, loop.end, loop.step]
        numbers = range(*map(self._number_in, bounds))
        if kind is tl.static_range:
            return map(tl.constexpr, numbers)
        dtypes = [self.semantic.to_tensor(each).dtype for each in bounds]
        dtype = functools.reduce(self.semantic.integer_promote_impl, dtypes)
        return (tl.tensor(encode(np.array([each]), dtype), dtype) for each in numbers)
