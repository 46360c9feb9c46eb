"""Describes or saves the arguments of a call by hand, as `OpCapture` does."""

import os
from typing import Any

import torch

from op_tools._base.describe import describe
from op_tools._base.files import folder_name, report_failure, write_whole
from op_tools._base.printing import say
from op_tools._base.settings import current_settings
from op_tools._base.trees import is_tensor
from op_tools._capture.file_format import Record, encode

__all__ = ["save_op_args", "serialize_args_to_dict"]


def _described(value: Any) -> Any:
    if is_tensor(value):
        fields = describe(value)
        return fields | {"stride": tuple(fields["stride"])}
    if isinstance(value, dict):
        return {key: _described(item) for key, item in value.items()}
    if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
        return (list if isinstance(value, list) else tuple)(map(_described, value))
    return str(value)


def serialize_args_to_dict(*args: Any, **kwargs: Any) -> dict[str, Any]:
    """`args`, and `kwargs` if there are any. A tensor becomes a dict, and any other leaf text."""
    return {"args": _described(args)} | ({"kwargs": _described(kwargs)} if kwargs else {})


def save_op_args(name: str, identifier: str, /, *args: Any, **kwargs: Any) -> None:
    """Writes `op_capture_results/<name>/<pid>/<identifier>.pth`, in the output directory.

    It can be rerun if `identifier` ends with `/input`. A failed write gives a notice.
    """
    options = current_settings().options
    parts = map(folder_name, [name, str(os.getpid()), *str(identifier).split("/")])
    path = os.path.join(options.output_dir, "op_capture_results", *parts) + ".pth"
    try:
        content, description = encode(Record(name, args, kwargs, {}), identifier)
        write_whole(path, content)
        write_whole(f"{path}.json", description)
    except (OSError, RuntimeError, MemoryError) as error:
        report_failure(path, error)
        return
    if not options.quiet:
        say(f"{path} saved")
