"""DIPU's interface to the profiler."""

import os
import socket
import time
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity

from torch_dipu._runtime.identity import MOCKS_CUDA

__all__ = ["NativeProfile"]


class NativeProfile:
    """Profiles the CPU and the devices, and writes a trace into the folder `profiler_result_path`.

    After the block, `trace_path` is that file. The context is not reentrant.
    """

    _is_any_running = False

    def __init__(
        self,
        profiler_result_path: str | os.PathLike[str] = "./",
        with_stack: bool = False,
        record_shapes: bool = False,
        profile_memory: bool = False,
    ) -> None:
        self.trace_path: Path | None = None
        self._folder = Path(profiler_result_path).expanduser().absolute()
        self._options: dict[str, Any] = {
            "with_stack": with_stack,
            "record_shapes": record_shapes,
            "profile_memory": profile_memory,
        }

    def __enter__(self) -> "NativeProfile":
        if NativeProfile._is_any_running or torch.autograd._profiler_enabled():
            raise RuntimeError("NativeProfile is not reentrant, and a profiler is running already.")
        # A bad path must fail before the work is done, not after it.
        self._folder.mkdir(parents=True, exist_ok=True)
        if not os.access(self._folder, os.W_OK | os.X_OK):
            raise PermissionError(f"NativeProfile cannot write into {self._folder}")
        device = ProfilerActivity.CUDA if MOCKS_CUDA else ProfilerActivity.PrivateUse1
        self._profile = torch.profiler.profile(
            activities=[ProfilerActivity.CPU, device], **self._options
        )
        self._profile.start()
        NativeProfile._is_any_running = True
        return self

    def __exit__(self, *exception: object) -> None:
        NativeProfile._is_any_running = False
        self._profile.stop()
        # TensorBoard's plugin looks for this ending, and each rank needs a name of its own.
        name = f"{socket.gethostname()}_{os.getpid()}.{time.time_ns()}.pt.trace.json"
        self.trace_path = self._folder / name
        self._profile.export_chrome_trace(str(self.trace_path))
