"""Runs Triton's kernels on the CPU. Its modules import Triton, so they are loaded on first use.

Triton's front end walks a kernel as it would to compile it, but drives the builder of Triton's
interpreter, which computes each op with NumPy. TRITON_INTERPRET=1 instead runs the kernel as plain
Python, whose rules for constants, loop variables and imported names differ from the compiler's.
"""
