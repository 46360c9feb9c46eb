"""Saves the files of one call, within the limits on captures."""

import os
from typing import Any

import torch

from op_tools._base.call import Call, Gradients
from op_tools._base.devices import autocast_dtype
from op_tools._base.files import folder_name, report_failure, timestamp, write_whole
from op_tools._base.printing import say, say_once
from op_tools._base.settings import Options
from op_tools._base.trees import Args, Kwargs
from op_tools._capture.file_format import Record, encode, stored_bytes
from op_tools._results.process import process


def take_turn(group: str, op_name: str, options: Options) -> bool:
    """Counts a call against the limit on calls of its op. False once that is reached."""
    key = f"{group}/{op_name}"
    taken = process.captured_calls.get(key, 0)
    if options.max_capture_calls is not None and taken >= options.max_capture_calls:
        return False
    process.captured_calls[key] = taken + 1
    return True


def circumstances(call: Call) -> dict[str, Any]:
    """What a rerun must recreate besides the arguments."""
    return {"grad_enabled": torch.is_grad_enabled(), "autocast": autocast_dtype(call.device)}


class CaptureFolder:
    """A file that cannot be saved gives a notice and never stops the program."""

    def __init__(self, call: Call, output_dir: str, options: Options, group: str = "") -> None:
        self._name, self._options = call.op.name, options
        self._identifier = os.path.join(group, str(call.id), timestamp())
        self.path = os.path.join(
            output_dir,
            "op_capture_results",
            folder_name(call.op.name),
            str(os.getpid()),
            self._identifier,
        )

    def save(self, file: str, args: Args, kwargs: Kwargs | None = None, **facts: Any) -> bool:
        path = os.path.join(self.path, f"{file}.pth")
        record = Record(self._name, args, kwargs or {}, facts)
        if not self._has_room(stored_bytes(record)):
            return False
        try:
            content, description = encode(record, f"{self._identifier}/{file}")
            size = len(content) + len(description)
            if not self._has_room(size):
                return False
            write_whole(path, content)
            process.captured_bytes += size
            write_whole(f"{path}.json", description)
        except (OSError, RuntimeError, MemoryError) as error:
            report_failure(path, error)
            return False
        if not self._options.quiet:
            say(f"{path} saved")
        return True

    def save_gradients(self, gradients: Gradients, side: str = "") -> None:
        self.save(os.path.join(side, "grad_inputs"), tuple(gradients.inputs))
        self.save(os.path.join(side, "grad_outputs"), tuple(gradients.outputs))

    def _has_room(self, size: int) -> bool:
        limit = self._options.max_capture_bytes
        if process.captured_bytes + size <= limit:
            return True
        say_once(
            f"op_tools: captures that would pass OP_CAPTURE_MAX_BYTES ({limit} bytes) are left out."
        )
        return False
