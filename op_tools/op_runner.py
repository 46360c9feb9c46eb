"""Reruns a captured call."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from op_tools._base.call import distinct_tensors, products_of
from op_tools._base.devices import default_device
from op_tools._base.files import user_path
from op_tools._base.ops import op_of
from op_tools._base.settings import current_settings
from op_tools._base.tensors import is_ordinary, laid_out
from op_tools._base.trees import leaves, swapped
from op_tools._capture import file_format
from op_tools._capture.named_op import find_op
from op_tools._compare.comparison import compare_trees
from op_tools._engine.interception import call_as_one_op
from op_tools._engine.tool import Tool
from op_tools._tools.autocompare import OpAutoCompare
from op_tools._tools.time_measure import OpTimeMeasure

__all__ = ["OpAccyChecker", "OpRunner", "OpRunnerHook", "SyncExecuteTimer"]


class OpRunnerHook:
    """Override any of the four methods. The `after` ones run even if the op raises."""

    runner: "OpRunner"

    def before_forward(self) -> None:
        pass

    def after_forward(self) -> None:
        pass

    def before_backward(self) -> None:
        pass

    def after_backward(self) -> None:
        pass


class _UnderTool(OpRunnerHook):
    """A tool follows the backward of each forward that it has seen."""

    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        self.results = tool.results

    def before_forward(self) -> None:
        self._tool.start()

    def after_forward(self) -> None:
        self._tool.stop()


class SyncExecuteTimer(_UnderTool):
    """Reruns under `OpTimeMeasure`, which gets the options."""

    def __init__(self, **options: object) -> None:
        super().__init__(OpTimeMeasure(**options))


class OpAccyChecker(_UnderTool):
    """Reruns under `OpAutoCompare`, which gets the options."""

    def __init__(self, **options: object) -> None:
        super().__init__(OpAutoCompare(**options))


class OpRunner:
    """The call whose `input.pth` is in `dir`.

    What was on a device goes to `device`, by default the current accelerator. Only PyTorch's ops
    and those of `modules` are run. A file that cannot be used raises ValueError.
    """

    def __init__(
        self,
        dir: str | os.PathLike[str] = ".",
        *,
        device: torch.device | str | None = None,
        modules: Sequence[str] = (),
    ) -> None:
        self.dir = user_path(dir)
        self.device = default_device() if device is None else torch.device(device)
        self._input = file_format.load(self.dir / "input.pth", self.device)
        self.name = self._input.name
        self._function = find_op(self.name, [modules] if isinstance(modules, str) else modules)
        self._op = op_of(self._function)
        if lost := self._input.facts.get("lost"):
            raise ValueError(f"{self.dir} lacks arguments that are not data, of types {lost}.")
        self._output = self._load("output.pth")
        self._grad_outputs = self._load("grad_outputs.pth")
        self._grad_inputs = self._load("grad_inputs.pth")
        self._hooks: list[OpRunnerHook] = []
        self._leaves: list[torch.Tensor] = []
        self._products: list[torch.Tensor] | None = None
        self._has_graph = False
        self.args, self.kwargs = self._input.args, self._input.kwargs
        self.result: Any = None
        self.grad_inputs: list[torch.Tensor | None] | None = None

    @property
    def has_backward(self) -> bool:
        return self._grad_outputs is not None

    def add_hook(self, hook: OpRunnerHook) -> None:
        hook.runner = self
        self._hooks.append(hook)

    def run_forward(self) -> Any:
        """Runs the op on fresh copies of the saved arguments, and returns its result."""
        facts = self._input.facts
        dtype = facts.get("autocast")
        with torch.set_grad_enabled(bool(facts.get("grad_enabled", True))):
            self._copy_arguments()
            with (
                torch.autocast(self.device.type, dtype) if dtype else contextlib.nullcontext(),
                self._hooked("forward"),
            ):
                self.result = call_as_one_op(self._op, self._function, self.args, self.kwargs)
        self._products = products_of(self._op, self.args, self.result)
        self._has_graph, self.grad_inputs = True, None
        return self.result

    def run_backward(self) -> list[torch.Tensor | None] | None:
        """Feeds the saved gradients back, and returns one for each tensor argument.

        Without saved gradients it does nothing. It runs the forward first if that is needed.
        """
        if self._grad_outputs is None:
            return None
        if not self._has_graph:
            self.run_forward()
        products, incoming = self._products or [], leaves(self._grad_outputs.args)
        if len(incoming) != len(products):  # ditorch saves only those that can have one.
            products = [product for product in products if product.requires_grad]
        if len(incoming) != len(products):
            raise ValueError(
                f"{self.dir} has {len(incoming)} gradients for {len(products)} results. ditorch "
                "saves those of an op's last step alone, so replay only the forward."
            )
        fed = [
            (product, gradient.to(product.device))
            for product, gradient in zip(products, incoming, strict=True)
            if gradient is not None and product.requires_grad
        ]
        self._has_graph = False
        with self._hooked("backward"):
            if fed:
                torch.autograd.backward(*zip(*fed, strict=True))
            self.grad_inputs = [leaf.grad for leaf in self._leaves]
        return self.grad_inputs

    def differences(self) -> list[str]:
        """How the latest run differs from the saved one, beyond autocompare's tolerances.

        Random and uninitialised results are not compared.
        """
        if self._products is None:
            raise RuntimeError("There is no run to compare yet. Call run_forward() first.")
        if self._op.is_uninitialized or self._op.draws(self.args, self.kwargs):
            return []
        pairs = []
        if self._output and self._output.args:
            pairs.append(("output", self.result, self._output.args[0]))
            if written := self._output.facts.get("written"):
                pairs.append(("written input", self._products, written))
        # ditorch's gradients are not those of the op's arguments.
        if self.grad_inputs and self._grad_inputs and "version" in self._grad_inputs.facts:
            both = zip(self.grad_inputs, self._grad_inputs.args, strict=False)
            for index, (ours, saved) in enumerate(both):
                if ours is not None and saved is not None:
                    pairs.append((f"grad[{index}]", ours, saved))
        tolerance_of = functools.partial(current_settings().tolerance, self._op.word.upper())
        comparisons = [c for pair in pairs for c in compare_trees(*pair, tolerance_of)]
        return [str(comparison) for comparison in comparisons if not comparison.allclose]

    def _load(self, file: str) -> file_format.Record | None:
        path = self.dir / file
        return file_format.load(path, self.device) if path.exists() else None

    def _copy_arguments(self) -> None:
        saved = distinct_tensors(self._input.args, self._input.kwargs)
        self._leaves = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in saved]
        copies = [laid_out(x, x.stride()) if is_ordinary(x) else x.clone() for x in self._leaves]
        self.args, self.kwargs = swapped((self._input.args, self._input.kwargs), saved, copies)

    @contextlib.contextmanager
    def _hooked(self, phase: str) -> Iterator[None]:
        with contextlib.ExitStack() as afterwards:
            for hook in self._hooks:
                getattr(hook, f"before_{phase}")()
                afterwards.callback(getattr(hook, f"after_{phase}"))
            yield
