"""torch.compile. Inductor writes Triton for a GPU, so a graph that uses the device runs as Dynamo
captured it. Inductor keeps the graphs that use only the CPU."""

import functools
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import _pop_mode, _push_mode
from torch.utils._pytree import tree_leaves

from torch_dipu import _C
from torch_dipu._patches.late import LateReplacement
from torch_dipu._patches.replacement import refusal
from torch_dipu._runtime.identity import DEVICE_TYPE, is_ours

_Compiler = Callable[..., Any]

_ASSIGNMENTS = ("iadd", "isub", "imul", "itruediv", "setitem")


def _graphs_in(graph: torch.fx.GraphModule) -> list[torch.fx.GraphModule]:
    return [each for each in graph.modules() if isinstance(each, torch.fx.GraphModule)]


def _uses_device(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> bool:
    # Dynamo's graphs have examples of their values. Others may have none, but name the device.
    values = [
        (node.meta.get("example_value"), node.meta.get("val"), node.kwargs.get("device"))
        for module in _graphs_in(graph)
        for node in module.graph.nodes
    ]
    leaves = tree_leaves([*inputs, *values, *graph.parameters(), *graph.buffers()])
    devices = (each.device if isinstance(each, torch.Tensor) else each for each in leaves)
    return any(isinstance(each, torch.device) and is_ours(each) for each in devices)


@functools.cache
def _say_once() -> None:
    print(
        f"dipu: torch.compile has no compiler for vendor {_C.vendor().name}, so it runs the "
        "captured graph op by op. Results and speed are those of eager mode.",
        file=sys.stderr,
    )


def _is_written(argument: torch.fx.Node) -> bool:
    names = [
        getattr(user.target, "__name__", str(user.target))
        for user in argument.users
        if user.args and user.args[0] is argument
    ]
    return any(name in _ASSIGNMENTS or re.fullmatch(r"[a-z]\w*[a-z]_", name) for name in names)


def _checkpoint(body: torch.fx.GraphModule, *args: Any, **options: Any) -> Any:
    from torch.utils.checkpoint import checkpoint

    if "_checkpoint_context_fn" in body.meta:
        options["context_fn"] = body.meta["_checkpoint_context_fn"]
    options["use_reentrant"] = False
    # Dynamo makes arguments of buffers too, and a checkpoint refuses arguments that then change.
    places = body.graph.find_nodes(op="placeholder")
    saved = [
        each
        for each, place in zip(args, places, strict=True)
        if getattr(each, "requires_grad", False) or not _is_written(place)
    ]
    return checkpoint(lambda *_: body(*args), *saved, **options)


def _restore_checkpoints(graph: torch.fx.GraphModule) -> None:
    """Dynamo's form counts on the compiler to redraw the same random numbers in the backward."""
    from torch._higher_order_ops.wrap import tag_activation_checkpoint

    for module in _graphs_in(graph):
        tagged = module.graph.find_nodes(op="call_function", target=tag_activation_checkpoint)
        for node in tagged:
            with module.graph.inserting_after(node):
                plain = module.graph.call_function(_checkpoint, node.args, node.kwargs)
            node.replace_all_uses_with(plain)
            module.graph.erase_node(node)
        if tagged:
            module.recompile()


def _autocast_depth() -> int:
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting()


def _save_block_state() -> Callable[[], None]:
    """Returns what undoes the `no_grad` and autocast blocks that are entered from now on."""
    has_gradients, depth = torch.is_grad_enabled(), _autocast_depth()
    caches = torch.is_autocast_cache_enabled()
    autocasts = [
        (kind, torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind))
        for kind in ("cpu", DEVICE_TYPE)
    ]

    def restore() -> None:
        torch.set_grad_enabled(has_gradients)
        while _autocast_depth() > depth:
            torch.autocast_decrement_nesting()
        torch.clear_autocast_cache()
        torch.set_autocast_cache_enabled(caches)
        for kind, is_enabled, dtype in autocasts:
            torch.set_autocast_enabled(kind, is_enabled)
            torch.set_autocast_dtype(kind, dtype)

    return restore


def _as_captured(graph: torch.fx.GraphModule) -> Any:
    _say_once()
    _restore_checkpoints(graph)

    def run(*inputs: Any) -> Any:
        # What function modes do, as `torch.device` is one, is part of the graph already.
        modes = [_pop_mode() for _ in range(torch._C._len_torch_function_stack())]
        leave_blocks = _save_block_state()
        try:
            return graph.forward(*inputs)
        except BaseException:
            # A graph enters and leaves `no_grad` and autocast by plain calls. Left inside autocast,
            # the program would keep its cached weights for ever, and stop learning.
            leave_blocks()
            raise
        finally:
            for mode in reversed(modes):
                _push_mode(mode)

    return run


def _around_inductor(compile_fx: _Compiler) -> _Compiler:
    @functools.wraps(compile_fx)
    def compile_unless_on_device(
        model_: Any, example_inputs_: Sequence[Any], *args: Any, **kwargs: Any
    ) -> Any:
        from torch._inductor.virtualized import V

        if not _uses_device(model_, example_inputs_):
            return compile_fx(model_, example_inputs_, *args, **kwargs)
        if V.aot_compilation is True:
            advice = "it generates NVIDIA's code. Save the program with torch.export.save instead."
            refusal("AOTInductor", advice)()
        return _as_captured(model_)

    return compile_unless_on_device


def _around_graph_trees(cudagraphs: _Compiler) -> _Compiler:
    @functools.wraps(cudagraphs)
    def compile_unless_on_device(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        return _as_captured(graph) if _uses_device(graph, inputs) else cudagraphs(graph, inputs)

    return compile_unless_on_device


LATE_REPLACEMENTS = [
    LateReplacement(
        "torch._inductor.compile_fx", "compile_fx", _around_inductor, "It would need Triton."
    ),
    LateReplacement(
        "torch._dynamo.backends.cudagraphs",
        "cudagraphs",
        _around_graph_trees,
        "It would need checkpoints of NVIDIA's allocator.",
    ),
]

# For where "cuda" means the device.
MOCKING_LATE_REPLACEMENTS = [
    LateReplacement(
        "torch._inductor.config",
        "triton_disable_device_detection",
        lambda _: True,
        "Even a compile for the CPU would ask Triton about the GPU. The variable for it, which "
        "reaches other threads too, is read only as this module is imported.",
    ),
]
