"""Importing this tells DeepSpeed, if it is installed, that the device has float16 and no Triton."""

import importlib
import importlib.util

from torch_dipu._runtime import native_cuda

__all__ = ["patch_deepspeed"]


def patch_deepspeed() -> None:
    """With NVIDIA's own kernels, DeepSpeed's answers are right already."""
    if importlib.util.find_spec("deepspeed") and not native_cuda.is_active():
        cuda = importlib.import_module("deepspeed.accelerator.cuda_accelerator").CUDA_Accelerator
        cuda.is_fp16_supported = lambda self: True
        cuda.is_triton_supported = lambda self: False


patch_deepspeed()
