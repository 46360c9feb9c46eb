"""For test_torch_npu.py: uses the device unless torch_npu imports. An argument adds a child."""

import importlib.util
import subprocess
import sys

import sitecustomize

if __name__ == "__main__":
    assert importlib.util.find_spec("torch_npu") is None
    import torch

    assert torch.accelerator.current_accelerator().type == "cuda" and sitecustomize.IS_THE_USERS
    try:
        import torch_npu  # noqa: F401
    except ImportError:
        print(torch.ones(1).cuda().device, flush=True)
    if len(sys.argv) > 1:
        subprocess.run([sys.executable, __file__], check=True)
