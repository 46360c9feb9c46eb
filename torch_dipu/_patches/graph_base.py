"""The base of torch.cuda.CUDAGraph, with the methods that any supported release calls."""

import os
import warnings
from pathlib import Path

from torch_dipu import _C
from torch_dipu._patches.replacement import refusal

PoolId = tuple[int, int]

_CAPTURE_ERROR_MODES = ("global", "thread_local", "relaxed")
_NO_HANDLE = "a graph is a list of dipu's launches, and has no handle of NVIDIA's."
_NO_BRANCHES = "a graph has no conditional nodes. Use torch.where, or one graph for each branch."


class GraphBase:
    _graph: _C.Graph

    def __new__(cls, keep_graph: bool = False) -> "GraphBase":
        instance = super().__new__(cls)
        instance._graph = _C.Graph()
        return instance

    def __init__(self, keep_graph: bool = False) -> None:
        pass

    def capture_begin(self, pool: PoolId | None = None, capture_error_mode: str = "global") -> None:
        """The mode is about calls of NVIDIA's runtime that no vendor of dipu's is troubled by."""
        if capture_error_mode not in _CAPTURE_ERROR_MODES:
            raise RuntimeError(
                f"Unknown capture error mode. Expected one of {_CAPTURE_ERROR_MODES}, but got "
                f"{capture_error_mode!r}."
            )
        self._graph.begin(pool or (0, 0))

    def capture_end(self) -> None:
        self._graph.end()
        if not self._graph.calls():
            warnings.warn(
                "The CUDA Graph is empty. Was the work on another device or stream?", stacklevel=4
            )

    capture_end_pre = capture_end

    def capture_end_post(self) -> None:
        pass

    def instantiate(self) -> None:
        """A graph is ready once it is captured."""
        if not self._has_graph_exec:
            raise RuntimeError("The CUDAGraph cannot run without a preceding successful capture.")

    @property
    def _has_graph_exec(self) -> bool:
        return self._graph.is_captured()

    def replay(self) -> None:
        self._graph.replay()

    def reset(self) -> None:
        self._graph.reset()

    def pool(self) -> PoolId:
        return self._graph.pool()

    def pools(self) -> list[PoolId]:
        return [self._graph.pool()]

    def _retain_pool(self, pool: PoolId) -> None:
        """A graph owns whatever it uses outside its own pool."""

    def register_generator_state(self, generator: object) -> None:
        """A capture finds its generators itself."""

    def enable_debug_mode(self) -> None:
        pass

    def debug_dump(self, debug_path: str | os.PathLike[str], *, verbose: bool = True) -> None:
        """Writes the op of each step on a line."""
        Path(debug_path).write_text("".join(f"{op}\n" for op in self._graph.calls()), "utf-8")

    raw_cuda_graph = refusal("CUDAGraph.raw_cuda_graph", _NO_HANDLE)
    raw_cuda_graph_exec = refusal("CUDAGraph.raw_cuda_graph_exec", _NO_HANDLE)
    get_graph_data = refusal("CUDAGraph.get_graph_data", _NO_HANDLE)
    get_currently_capturing_graph = staticmethod(refusal("Capturing control flow", _NO_BRANCHES))
    begin_capture_to_if_node = refusal("Capturing control flow", _NO_BRANCHES)
    begin_capture_to_while_node = begin_capture_to_if_node
