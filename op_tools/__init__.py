"""Tools that find the op which is wrong, overflows or is slow. See docs/op-tools.md."""

# First of all: under `dipu run --tool`, importing torch imports this package's modules.
import torch as _torch  # noqa: F401

from op_tools import op_runner, save_op_args, utils
from op_tools._results import BadOpError, Finding, OpResult, Results
from op_tools._results.process import exit_status, reset, results, write_report
from op_tools._tools.autocompare import OpAutoCompare
from op_tools._tools.capture import OpCapture
from op_tools._tools.cpu_offload import OpFallback
from op_tools._tools.dtype_cast import OpDtypeCast
from op_tools._tools.features import AppliedFeature, apply_feature
from op_tools._tools.observe import OpObserve
from op_tools._tools.overflow_check import OpOverflowCheck
from op_tools._tools.time_measure import OpTimeMeasure

__all__ = [
    "AppliedFeature",
    "BadOpError",
    "Finding",
    "OpAutoCompare",
    "OpCapture",
    "OpDtypeCast",
    "OpFallback",
    "OpObserve",
    "OpOverflowCheck",
    "OpResult",
    "OpTimeMeasure",
    "Results",
    "apply_feature",
    "exit_status",
    "op_runner",
    "reset",
    "results",
    "save_op_args",
    "utils",
    "write_report",
]
