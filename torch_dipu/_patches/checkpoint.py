"""Asynchronous checkpoints."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_dipu._patches.late import LateReplacement


def _after_queued_work(stage: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stage)
    def stage_in_order(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (stream := getattr(self, "_staging_stream", None)) is not None:
            stream.wait_stream(torch.accelerator.current_stream(stream.device_index))
        return stage(self, *args, **kwargs)

    return stage_in_order


LATE_REPLACEMENTS = [
    LateReplacement(
        "torch.distributed.checkpoint.staging",
        "DefaultStager.stage",
        _after_queued_work,
        "Its stream waits for no other, so it could copy weights before their step has run.",
    )
]
