"""Importing this package makes the chosen vendor's devices PyTorch's CUDA devices."""

import _dipu_entry
from torch_dipu._boot.torch_npu import keep_out as _keep_torch_npu_out

__version__ = "0.1.0"

_keep_torch_npu_out()

# The command line must start quickly, and must work when the device does not.
if not _dipu_entry.is_command_line():
    from torch_dipu._boot.extension import load_extension as _load_extension

    _load_extension()

    from torch_dipu._startup import start as _start

    _start()

    from torch_dipu import dipu as dipu
    from torch_dipu import profiler as profiler
    from torch_dipu._fallbacks import ComposedCost as ComposedCost
    from torch_dipu._fallbacks import FallbackCost as FallbackCost
    from torch_dipu._fallbacks import FallbackReport as FallbackReport
    from torch_dipu._fallbacks import fallback_report as fallback_report
    from torch_dipu._fallbacks import record_fallbacks as record_fallbacks
    from torch_dipu._runtime.identity import MOCKS_CUDA as mockcuda  # noqa: F401
    from torch_dipu.dipu import *  # noqa: F403
