"""Writes that leave earlier results whole when the disk fills or the process is killed."""

import contextlib
import hashlib
import os
import re
import time
from pathlib import Path

from op_tools._base.printing import say_once


def user_path(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))


def timestamp() -> str:
    return time.strftime("%Y-%m-%d-%H-%M-%S")


_IMPORT_TIME = timestamp()


def process_tag() -> str:
    return f"pid{os.getpid()}_{_IMPORT_TIME}"


def folder_name(op_name: str) -> str:
    """One component of a path, whatever the op is called."""
    safe = re.sub(r"^\.|[^\w.<>-]", "_", op_name, flags=re.ASCII)
    if safe == op_name and 0 < len(safe) <= 200:
        return safe
    digest = hashlib.sha256(op_name.encode(errors="backslashreplace")).hexdigest()
    return f"{safe[:200]}-{digest[:8]}"


def report_failure(path: str, error: Exception) -> None:
    cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
    say_once(
        f"op_tools: cannot write {path}: {cause}. The run goes on, and this is said only once.",
        topic=f"write: {cause}",
    )


def write_whole(path: str, content: bytes | memoryview) -> None:
    """The file appears complete or not at all."""
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    partial = f"{path}.partial"
    try:
        with open(partial, "wb") as file:
            file.write(content)
        os.replace(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise


def append_whole(descriptor: int, content: bytes) -> None:
    """The file, whose position is at its end, grows by all of `content` or not at all."""
    written = 0
    try:
        while written < len(content):
            written += os.write(descriptor, content[written:])
    except BaseException:
        if 0 < written < len(content):
            os.ftruncate(descriptor, os.lseek(descriptor, -written, os.SEEK_CUR))
        raise
