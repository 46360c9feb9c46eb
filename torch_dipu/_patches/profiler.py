"""torch.profiler's CUDA activity, which dipu/backend/profiler supplies in the place of CUPTI."""

import torch
from torch.autograd import ProfilerActivity

from torch_dipu import _C
from torch_dipu._patches.replacement import Replacement

_built_with = torch.autograd._supported_activities
_toggle_others = torch.autograd._toggle_collection_dynamic


def _supported_activities() -> set[ProfilerActivity]:
    return _built_with() | {ProfilerActivity.CUDA}


def _toggle_collection(is_on: bool, activities: set[ProfilerActivity]) -> None:
    _toggle_others(is_on, activities)
    if ProfilerActivity.CUDA in activities:
        _C.set_device_profiling(is_on)


_CUPTI = "It lists CUDA only in a build that has CUPTI."

REPLACEMENTS = [
    Replacement("torch.autograd._supported_activities", _supported_activities, _CUPTI),
    Replacement("torch.autograd.profiler._supported_activities", _supported_activities, _CUPTI),
    Replacement(
        "torch.autograd.profiler._toggle_collection_dynamic",
        _toggle_collection,
        "Kineto does not pass it on to dipu.",
    ),
]
