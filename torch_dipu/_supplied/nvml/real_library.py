"""Where nvidia-ml-py is installed, `import torch` has imported it before dipu could offer its own.

The program may hold that module already, or its functions and error classes. So it stays, and its
functions are made to answer for the vendor.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

from torch_dipu._supplied.finder import announce
from torch_dipu._supplied.nvml import calls, errors


def _forward(*args: Any, _dipus_answer: Callable[..., Any], **kwargs: Any) -> Any:
    return _dipus_answer(*args, **kwargs)


def take_over(pynvml: Any) -> None:
    def answer(own: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        announce("pynvml")
        try:
            return own(*args, **kwargs)
        except errors.NVMLError as error:
            raise pynvml.NVMLError(error.value) from error.__cause__

    def look_up_in_nvml(name: str) -> NoReturn:
        raise pynvml.NVMLError(errors.NVML_ERROR_NOT_SUPPORTED)

    # Each of the library's other functions starts with this one.
    pynvml._nvmlGetFunctionPointer = look_up_in_nvml
    for name, given in vars(pynvml).items():
        if name.startswith("nvml") and inspect.isfunction(given) and hasattr(calls, name):
            real = inspect.unwrap(given)
            real.__code__ = _forward.__code__
            real.__defaults__ = None
            real.__kwdefaults__ = {"_dipus_answer": functools.partial(answer, getattr(calls, name))}
