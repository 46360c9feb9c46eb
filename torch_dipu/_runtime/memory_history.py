"""The memory history and snapshots, with the arguments of PyTorch's primitives."""

import warnings
from typing import Any

from torch_dipu import _C

_STACK_LEVELS = (None, "state", "alloc", "all")


def _check_choice(name: str, value: object, choices: tuple[str | None, ...]) -> None:
    if value not in choices:
        raise RuntimeError(f"Expected {name} to be one of {choices}, but got {value!r}.")


def record(
    enabled: str | None,
    context: str | None,
    stacks: str,
    max_entries: int,
    clear_history: bool,
    compile_context: bool,
    global_record_annotations: bool,
    skip_actions: list[str],
    record_pinned_host_memory: bool = False,
    record_cuda: bool = True,
) -> None:
    _check_choice("enabled", enabled, (None, "state", "all"))
    _check_choice("context", context, _STACK_LEVELS)
    _check_choice("stacks", stacks, ("python", "all"))
    if max_entries < 0:
        raise ValueError(f"Expected max_entries to be 0 or more, but got {max_entries}.")
    if enabled and (compile_context or global_record_annotations):
        warnings.warn("dipu's history has no compile contexts or annotations.", stacklevel=4)
    _C.record_history(
        for_devices=bool(enabled and record_cuda),
        for_pinned=bool(enabled and record_pinned_host_memory),
        length=max(max_entries, 1) if enabled == "all" else 1,
        stack_level=_STACK_LEVELS.index(context),
        has_native_frames=stacks == "all",
        skipped=list(skip_actions),
        starts_afresh=clear_history,
    )


def record_legacy(
    enabled: bool,
    has_stacks: bool,
    max_entries: int,
    has_stacks_in_events: bool,
    has_native_frames: bool,
    *rest: Any,
) -> None:
    context = ("alloc" if has_stacks_in_events else "state") if has_stacks else None
    stacks = "all" if has_native_frames else "python"
    record("all" if enabled else None, context, stacks, max_entries, *rest)


def snapshot(request: tuple[int, ...] | None) -> dict[str, Any]:
    """`request` is a pool's id, with (0, 0) for all, and then whether to include the events."""
    pool, includes_events = (request[:2], all(request[2:])) if request else ((0, 0), True)
    taken: dict[str, Any] = {
        "segments": [],
        "device_traces": [[] for _ in range(_C.device_count())],
        "allocator_settings": _C.allocator_options(),
        "external_annotations": [],
    }
    for device, segments, events in _C.memory_snapshot(includes_events):
        if device is not None:
            chosen = (each for each in segments if pool in ((0, 0), each["segment_pool_id"]))
            taken["segments"] += [{"device": device, **segment} for segment in chosen]
            taken["device_traces"][device] = events
        elif events:
            taken.update(host_segments=segments, host_traces=events)
    return taken
