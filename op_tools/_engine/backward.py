"""Follows one call through the backward pass, however many autograd nodes it has made.

Hooks go on the nodes where gradients enter and leave the call's part of the graph. The graph itself
is not changed, so gradients are summed in the same order and keep every bit. A hook must hold no
node and no tensor of the graph: that would be a cycle through C++, which is never collected.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from op_tools._base.call import Call, Gradients, thread
from op_tools._results.process import save_progress

_Node = Any
_Slots = Sequence[Tensor | None]

_task_id = torch._C._current_graph_task_id
_keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph
_next_sequence_number = torch._C._autograd._get_sequence_nr
_queue_callback = torch.autograd.Variable._execution_engine.queue_callback
_node_types: Any = torch._C._functions  # Releases differ in which of them they declare.
_AccumulateGrad, _ToCopyBackward = _node_types.AccumulateGrad, _node_types.ToCopyBackward0
_BATCHING = torch._C._dispatch_key_parse("VmapMode")
_are_transforms_active = torch._C._are_functorch_transforms_active
_DisableTorchFunction = torch._C.DisableTorchFunction

# Time in ops that ran inside a backward pass, as checkpointing makes them. It is theirs alone.
_nested_seconds = 0.0


def is_batched_pass() -> bool:
    """Whether gradients have a hidden dimension, as with `is_grads_batched`."""
    return torch._C._dispatch_tls_is_dispatch_key_included(_BATCHING)


def note_forward_time(seconds: float) -> None:
    global _nested_seconds
    if _task_id() != -1:
        _nested_seconds += seconds


class _Window(NamedTuple):
    """Where a view lies in its base. After a write to a view, autograd follows the base."""

    base_stride: tuple[int, ...]
    shape: torch.Size
    stride: tuple[int, ...]
    offset: int

    @staticmethod
    def of(view: Tensor, base: Tensor) -> "_Window":
        offset = int(view.storage_offset() - base.storage_offset())
        return _Window(base.stride(), view.shape, view.stride(), offset)

    def cut(self, gradient: Tensor) -> Tensor:
        if gradient.stride() != self.base_stride:
            gradient = gradient.new_empty_strided(gradient.shape, self.base_stride).copy_(gradient)
        return gradient.as_strided(self.shape, self.stride, gradient.storage_offset() + self.offset)


def _followed_base(tensor: Tensor) -> Tensor | None:
    base = tensor._base
    if base is None or base.dtype != tensor.dtype or base.is_conj() != tensor.is_conj():
        return None
    return base


# A gradient's position at a node, then the position of its tensor among the call's.
_Link = tuple[int, int, _Window | None]
_Inputs = list[tuple[int, _Window | None]]


class Boundary:
    """The graph as it was before the op ran."""

    __slots__ = ("_count", "_edges", "_first_number", "_leaves")

    def __init__(self, tensors: list[Tensor], may_write: bool) -> None:
        self._count = len(tensors)
        # The arguments that each output of an older node stands for.
        self._edges: dict[_Node, dict[int, _Inputs]] = {}
        self._leaves: dict[int, int] = {}
        for index, tensor in enumerate(tensors):
            if (node := tensor.grad_fn) is None:
                self._leaves[id(tensor)] = index
                continue
            self._edges.setdefault(node, {})[tensor.output_nr] = [(index, None)]
            if may_write and (base := _followed_base(tensor)) is not None:
                inputs = self._edges.setdefault(base.grad_fn, {}).setdefault(base.output_nr, [])
                inputs.append((index, _Window.of(tensor, base)))
        self._first_number = _next_sequence_number()

    def watch(self, call: Call, products: list[Tensor]) -> bool:
        """Has the call's listeners told of each backward pass. False if there can be none."""
        # Each thread numbers its own nodes, so an argument's number may be in the range by chance.
        new, edges = range(self._first_number, _next_sequence_number()), self._edges
        entries: dict[_Node, list[_Link]] = {}
        for index, product in enumerate(products):
            node, window = product.grad_fn, None
            if node is None:
                continue
            base = None if product._base is None else self._new_base(product, new)
            # A later write to a reshaped result would go round the result's own node.
            if base is not None and (
                call.may_write or (len(products) == 1 and base.numel() == product.numel())
            ):
                node, product, window = base.grad_fn, base, _Window.of(product, base)
            if node and node._sequence_nr() in new and node not in edges:
                entries.setdefault(node, []).append((product.output_nr, index, window))
        if not entries:
            return False

        watch = _Watch(call, len(products), self._count)
        nodes, seen = list(entries), set(entries)
        for node in nodes:
            exits: list[_Link] = []
            loops: list[_Link] = []
            for position, (following, slot) in enumerate(node.next_functions):
                if following is None:
                    continue
                if following in edges:
                    for index, window in edges[following].get(slot, ()):
                        exits.append((position, index, window))
                elif following in entries:  # One result is also used to compute another.
                    loops += [(position, i, w) for s, i, w in entries[following] if s == slot]
                elif (leaf := self._leaf_at(following)) is not None:
                    exits.append((position, leaf, None))
                elif following not in seen and following._sequence_nr() in new:
                    seen.add(following)
                    nodes.append(following)
            links = entries.get(node)
            if exits or loops or links:
                watch.node_count += 1
                node.register_hook(functools.partial(watch.after, links, exits, loops))
            if links and call.clock:
                node.register_prehook(watch.before)
        return True

    def _new_base(self, product: Tensor, new: range) -> Tensor | None:
        base = _followed_base(product)
        node = None if base is None else base.grad_fn
        return base if node and node._sequence_nr() in new and node not in self._edges else None

    def _leaf_at(self, node: _Node) -> int | None:
        if type(node) is _ToCopyBackward:
            # Autocast casts a weight once for all its uses, so the cast belongs to none of them.
            node = node.next_functions[0][0]
        return self._leaves.get(id(node.variable)) if type(node) is _AccumulateGrad else None


_Visit = tuple[list[_Link] | None, list[_Link], list[_Link], _Slots, _Slots, float]


class _Watch:
    """Under `OpFallback`, hooks of one pass run on two threads, so they only append."""

    __slots__ = ("_call", "_input_count", "_output_count", "_starts", "_visits", "node_count")

    def __init__(self, call: Call, output_count: int, input_count: int) -> None:
        self._call = call
        self._output_count = output_count
        self._input_count = input_count
        self._starts: dict[int, float] = {}  # These two are by backward pass.
        self._visits: dict[int, list[_Visit]] = {}
        self.node_count = 0

    def before(self, _: _Slots) -> None:
        if clock := self._call.clock:
            self._starts.setdefault(_task_id(), clock.now() + clock.cost - _nested_seconds)

    def after(
        self,
        entries: list[_Link] | None,
        exits: list[_Link],
        loops: list[_Link],
        produced: _Slots,
        received: _Slots,
    ) -> None:
        clock = self._call.clock
        end = clock.now() - _nested_seconds if clock else 0.0
        task = _task_id()
        visits = self._visits.setdefault(task, [])
        visits.append((entries, exits, loops, produced, received, end))
        # The graph of a gradient feeds into the middle of ops, past their results.
        is_last = not _keeps_graph() or torch.is_grad_enabled()
        if len(visits) == self.node_count:
            self._finish(task, is_last)
        elif len(visits) == 1:  # The engine skips nodes whose gradients nobody asked for.
            _queue_callback(functools.partial(self._finish, task, is_last))

    def _finish(self, task: int, is_last: bool) -> None:
        visits = self._visits.pop(task, None)
        if visits is None or is_batched_pass() or _are_transforms_active():
            return
        outputs: list[Tensor | None] = [None] * self._output_count
        inputs: list[Tensor | None] = [None] * self._input_count
        was_busy, thread.is_busy = thread.is_busy, True
        try:
            with _DisableTorchFunction():
                for entries, exits, loops, produced, received, _ in visits:
                    if entries:
                        _collect(outputs, entries, received)
                    if loops:
                        _collect(outputs, loops, [g if g is None else -g for g in produced])
                    _collect(inputs, exits, produced)
                end = visits[-1][-1]
                seconds = max(end - self._starts.pop(task, end), 0.0)
                gradients = Gradients(outputs, inputs, seconds, is_last)
                for listener in self._call.listeners:
                    listener(self._call, gradients)
        finally:
            thread.is_busy = was_busy
            save_progress(self._call.op.name, self._call.tools)


def _collect(totals: list[Tensor | None], links: list[_Link], gradients: _Slots) -> None:
    for position, index, window in links:
        gradient = gradients[position]
        if gradient is None:
            continue
        if gradient.requires_grad:
            gradient = gradient.detach()
        if window:
            gradient = window.cut(gradient)
        total = totals[index]
        totals[index] = gradient if total is None else total + gradient.to(total.device)
