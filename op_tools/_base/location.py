"""The line of the user's program that made a call."""

import functools
import linecache
import os
import sys
import traceback
from types import CodeType, FrameType

import torch

# Cheap to take for every call. Its text is made only when it is shown.
Location = tuple[CodeType, int] | None

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = (_OURS, os.path.dirname(torch.__file__) + os.sep)


@functools.lru_cache(maxsize=4096)
def is_users(file: str) -> bool:
    return not file.startswith(_LIBRARIES) and f"{os.sep}torch_dipu{os.sep}" not in file


def users_line() -> Location:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if is_users(code.co_filename):
            return code, frame.f_lineno
        frame = frame.f_back
    return None


def location_text(location: Location) -> str:
    if location is None:
        return "(inside PyTorch)"
    code, line = location
    source = linecache.getline(code.co_filename, line).strip()
    return f"{code.co_filename}:{line} {code.co_name}: {source}"


def stack_text() -> str:
    frames = [frame for frame in traceback.extract_stack() if not frame.filename.startswith(_OURS)]
    return "".join(traceback.format_list(frames)).rstrip()
