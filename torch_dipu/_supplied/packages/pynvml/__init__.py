"""dipu's own pynvml: the common calls of nvidia-ml-py, answered by the vendor."""

from torch_dipu._supplied.nvml.calls import *  # noqa: F403
from torch_dipu._supplied.nvml.errors import *  # noqa: F403
from torch_dipu._supplied.nvml.values import *  # noqa: F403

# `from pynvml import *` is common, and must not bring the modules that those files import.
__all__ = [name for name in dir() if name.lower().startswith(("nvml", "c_nvml"))]
