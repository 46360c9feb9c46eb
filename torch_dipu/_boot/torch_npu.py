"""Keeps torch_npu out. It loads itself with torch, and then is PyTorch's one accelerator."""

import importlib.util
import os
import sys

_NAME = "torch_npu"
_HIDING_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "without_torch_npu")


def keep_out() -> None:
    """Makes torch_npu look uninstalled to torch and other libraries, in child processes too."""
    if sys.modules.get(_NAME) is None and importlib.util.find_spec(_NAME) is None:
        return
    if _NAME in sys.modules or _torch_is_about_to_load_it():
        raise RuntimeError(
            "torch_npu has been loaded, or is loading with torch, and it and dipu cannot both be "
            "the accelerator. Start the program with `dipu run`, import torch_dipu before torch, "
            "or set TORCH_DEVICE_BACKEND_AUTOLOAD=0. Remove any `import torch_npu` too."
        )
    sys.modules[_NAME] = None  # type: ignore[assignment]
    sys.path.insert(0, _HIDING_FOLDER)
    inherited = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_HIDING_FOLDER, inherited]))


def _torch_is_about_to_load_it() -> bool:
    if "torch" not in sys.modules or not sys.modules["torch"]._is_device_backend_autoload_enabled():
        return False
    from importlib.metadata import entry_points

    return bool(entry_points(group="torch.backends", name=_NAME))
