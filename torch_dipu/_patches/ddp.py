"""The changes to DistributedDataParallel."""

import functools
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from torch_dipu._patches.replacement import Replacement
from torch_dipu._runtime.identity import DEVICE_TYPE

_check_comm_hook = DistributedDataParallel._check_comm_hook
_ddp_init_helper = DistributedDataParallel._ddp_init_helper


def _check_any_comm_hook(self: Any, hook: Any) -> None:
    if getattr(hook, "__name__", "").startswith("bf16_"):
        hook = functools.update_wrapper(functools.partial(hook), hook)
        hook.__name__ = "hook"
    _check_comm_hook(self, hook)


def _init_and_wait(self: Any, parameters: list[torch.Tensor], *args: Any, **kwargs: Any) -> None:
    _ddp_init_helper(self, parameters, *args, **kwargs)
    for device in {each.device for each in parameters if each.device.type == DEVICE_TYPE}:
        torch.accelerator.current_stream(device).synchronize()


_DDP = "torch.nn.parallel.DistributedDataParallel"

REPLACEMENTS = [
    Replacement(
        f"{_DDP}._check_comm_hook",
        _check_any_comm_hook,
        "It refuses the bfloat16 hooks, by their names, unless the wheel is CUDA's.",
    ),
    Replacement(
        f"{_DDP}._ddp_init_helper",
        _init_and_wait,
        "Lightning wraps a model on a side stream, and never waits for the weights' broadcast.",
    ),
]
