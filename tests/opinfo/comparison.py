"""How a call's arguments get to the device, and what must be alike in its results."""

from dataclasses import dataclass
from typing import Any

import torch

from torch_dipu._conform import trees
from torch_dipu._conform.compare import (
    MismatchError,
    aliasing,
    compare_trees,
    compare_values,
    require_equal,
)


@dataclass
class OnCpu:
    """Marks an argument that CUDA, too, wants on the CPU."""

    value: Any


class Copier(trees.Copier):
    def _copy_leaf(self, leaf):
        return leaf.value if isinstance(leaf, OnCpu) else super()._copy_leaf(leaf)


def require(condition, message):
    if not condition:
        raise MismatchError(message)


def significant_strides(tensor):
    """Strides, less those that address nothing."""
    if tensor.layout != torch.strided or tensor.numel() == 0:
        return ()
    return tuple(step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1)


@dataclass
class Comparison:
    checks_values: bool = True
    # Maps each dtype of the reference to the one that stands for it on the device.
    narrowed: dict[torch.dtype, torch.dtype] | None = None
    # CUDA's strides need not be the CPU's, so a difference is noted for FakeTensor to judge.
    strides_differ: bool = False

    def trees(self, actual, expected):
        compare_trees(actual, expected, self._leaves)
        if not self.narrowed:
            require_equal("the sharing of memory", aliasing(actual), aliasing(expected))

    def _leaves(self, actual, expected):
        if torch.is_tensor(expected):
            self._tensors(actual, expected)
        elif self.checks_values and (actual == actual or expected == expected):  # Not both NaN.
            require_equal("the value", actual, expected)

    def _tensors(self, actual, expected):
        narrowed = self.narrowed or {}
        if actual.dtype != expected.dtype:
            require_equal("the dtype", actual.dtype, narrowed.get(expected.dtype, expected.dtype))
        if actual.stride() != expected.stride():
            self.strides_differ |= significant_strides(actual) != significant_strides(expected)
        if self.checks_values:
            compare_values(actual, expected, narrowed.get(torch.float32))
