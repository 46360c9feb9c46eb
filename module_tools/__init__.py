"""Compares two runs of a model layer by layer. See docs/op-tools.md."""

from module_tools.cmp_accuracy import CompLayerAcc, compare_accuracy

__all__ = ["CompLayerAcc", "compare_accuracy"]
