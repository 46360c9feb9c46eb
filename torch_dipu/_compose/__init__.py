"""Computes an op from other ops, on the device.

dipu/backend/composed imports this when an op first needs it. It runs a recipe once for each
signature, and afterwards replays the ops that the recipe called.
"""

from torch_dipu._compose.attempts import attempts_for, sources_for

__all__ = ["attempts_for", "sources_for"]
