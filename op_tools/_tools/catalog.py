"""The tools by name."""

from op_tools._engine.tool import Tool
from op_tools._tools.autocompare import OpAutoCompare
from op_tools._tools.capture import OpCapture
from op_tools._tools.cpu_offload import OpFallback
from op_tools._tools.dtype_cast import OpDtypeCast
from op_tools._tools.observe import OpObserve
from op_tools._tools.overflow_check import OpOverflowCheck
from op_tools._tools.time_measure import OpTimeMeasure

_TOOLS: dict[type[Tool], tuple[str, ...]] = {
    OpCapture: ("capture",),
    OpAutoCompare: ("compare",),
    OpDtypeCast: ("dtype_cast", "cast"),
    OpFallback: (),
    OpObserve: ("observe",),
    OpOverflowCheck: ("overflow",),
    OpTimeMeasure: ("time_measure", "time"),
}


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()


def tool_named(name: str) -> type[Tool]:
    """By its `apply_feature` name, its class's, or a short one, whatever the case and dashes."""
    for tool, others in _TOOLS.items():
        if _letters(name) in map(_letters, (tool._name, tool.__name__, *others)):
            return tool
    known = ", ".join(tool._name for tool in _TOOLS)
    raise ValueError(f"There is no tool {name!r}. The tools are {known}.")
