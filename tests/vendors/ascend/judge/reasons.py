"""Why dipu's calls differ from torch_npu's, and where torch_npu is the one that is wrong.

The first two fields are regular expressions for the whole of a case's name and of a difference.
logs.py lists the differences between calls. The others are "torch_npu is wrong", "torch_npu fails"
and "dipu falls back: OP". No reason excuses dipu's wrong result, or its making more calls.
"""

from typing import NamedTuple


class Reason(NamedTuple):
    cases: str
    difference: str
    why: str


REASONS = []
