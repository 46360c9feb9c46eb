"""The libraries that dipu supplies in place of those that need NVIDIA's GPUs."""

from typing import NamedTuple


class Supplied(NamedTuple):
    library: str  # As users call it. One notice serves all of its modules.
    # The real module is known by these bytes in this file of its folder. For a lone module the file
    # is "". Anything else of the same name is the user's own, and stays.
    real_file: str
    real_bytes: bytes
    distribution: str | None = None
    version: str = ""  # The release whose interface is followed.


# By top-level name, each of which is in `packages/`.
CATALOG = {
    "flash_attn": Supplied(
        "flash-attn", "flash_attn_interface.py", b"_cuda", "flash_attn", "2.8.3"
    ),
    "flash_attn_interface": Supplied("flash-attn", "", b"flash_attn_3", "flash_attn_3", "3.0.0"),
    "xformers": Supplied("xformers", "_cpp_lib.py", b"xFormers", "xformers", "0.0.32"),
    "apex": Supplied("apex", "optimizers/fused_adam.py", b"amp_C", "apex", "0.1"),
    "amp_C": Supplied("apex", "", b"PyInit_amp_C"),
    "pynvml": Supplied("pynvml", "", b"libnvidia-ml", "nvidia-ml-py", "12.575.51"),
}
