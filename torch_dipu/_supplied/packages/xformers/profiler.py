"""Runs profilers during chosen steps of a training loop, and writes their files to one folder.

Programs subclass the profilers, and use the private names too.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity


class _ScheduledProfiler:
    def __init__(self, main_profiler: "_Profiler") -> None:
        self.main_profiler = main_profiler

    def step(self) -> None:
        pass


class NsightProfiler(_ScheduledProfiler):
    def __enter__(self) -> None:
        torch.cuda.profiler.start()

    def __exit__(self, *error: Any) -> None:
        torch.cuda.profiler.stop()


class PyTorchProfiler(_ScheduledProfiler):
    """Writes a trace, and a table of the ops' times."""

    ACTIVITIES = (ProfilerActivity.CPU, ProfilerActivity.CUDA)

    def __init__(self, main_profiler: "_Profiler") -> None:
        super().__init__(main_profiler)
        self.pytorch_profiler = torch.profiler.profile(
            activities=self.ACTIVITIES, on_trace_ready=self._on_trace, record_shapes=True
        )

    def _folder(self) -> Path:
        names = "_".join(each.name for each in self.ACTIVITIES)
        return self.main_profiler.folder(f"profile_{names}_{self.main_profiler.done_steps:06}")

    def _on_trace(self, prof: torch.profiler.profile) -> None:
        file = self._folder() / f"{self.main_profiler.worker_name}.pt.trace.json.gz"
        prof.export_chrome_trace(str(file))
        self._analyze_trace(prof)

    def _analyze_trace(self, prof: torch.profiler.profile) -> None:
        table = prof.key_averages().table(sort_by="self_device_time_total")
        (self._folder() / f"{self.main_profiler.worker_name}.txt").write_text(table, "utf-8")

    def __enter__(self) -> None:
        torch.cuda.synchronize()
        self.pytorch_profiler.__enter__()

    def __exit__(self, *error: Any) -> None:
        torch.cuda.synchronize()
        self.pytorch_profiler.__exit__(*error)

    def step(self) -> None:
        self.pytorch_profiler.step()


class MemSnapshotsProfiler(_ScheduledProfiler):
    """Writes a page that plots the allocations."""

    def __enter__(self) -> None:
        torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)

    def __exit__(self, *error: Any) -> None:
        from torch.cuda._memory_viz import trace_plot

        snapshot = torch.cuda.memory._snapshot()
        torch.cuda.memory._record_memory_history(None)
        main = self.main_profiler
        file = main.folder("memory_trace_plot") / f"{main.done_steps:06}_{main.worker_name}.html"
        file.write_text(trace_plot(snapshot), "utf-8")


# A profiler's class, its first step, and the step after its last.
_Schedule = Sequence[tuple[Any, int, int]]
DEFAULT_SCHEDULE = ((MemSnapshotsProfiler, 0, 2), (NsightProfiler, 4, 6), (PyTorchProfiler, 6, 7))


class _Profiler:
    _CURRENT_PROFILER: "_Profiler | None" = None

    def __init__(self, output_dir: str | os.PathLike[str], schedule: _Schedule) -> None:
        self._schedule = sorted(schedule, key=lambda each: each[1])
        free = 0
        for _, first, end in self._schedule:
            if not free <= first < end:
                raise ValueError(
                    f"The schedule's steps {first} to {end} are none, or overlap others."
                )
            free = end
        self.output_dir = Path(output_dir).absolute()
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        self.worker_name = f"rank{rank}_{os.getpid()}"
        self.done_steps = 0
        self._running: Any = None

    def folder(self, name: str) -> Path:
        (self.output_dir / name).mkdir(parents=True, exist_ok=True)
        return self.output_dir / name

    def start(self) -> None:
        if _Profiler._CURRENT_PROFILER is not None:
            raise ValueError("Only one of xformers' profilers can run at a time. Stop the other.")
        _Profiler._CURRENT_PROFILER = self
        self._follow_schedule()

    def stop(self, *error: Any) -> None:
        _Profiler._CURRENT_PROFILER = None
        self._end_running(error or (None, None, None))

    def step(self) -> None:
        self.done_steps += 1
        if self._running is not None:
            self._running.step()
        self._follow_schedule()

    def __enter__(self) -> "_Profiler":
        self.start()
        return self

    def __exit__(self, *error: Any) -> None:
        self.stop(*error)

    def _end_running(self, error: Sequence[Any]) -> None:
        running, self._running = self._running, None
        if running is not None:
            running.__exit__(*error)

    def _follow_schedule(self) -> None:
        for kind, first, end in self._schedule:
            if end == self.done_steps:
                self._end_running((None, None, None))
            if first == self.done_steps:
                profiler = kind(self)
                profiler.__enter__()
                self._running = profiler


def profile(
    output_dir: str | os.PathLike[str],
    module: torch.nn.Module | None = None,
    schedule: _Schedule = DEFAULT_SCHEDULE,
) -> _Profiler:
    """Use it as a context manager, and call `step` after each step of the loop."""
    return _Profiler(output_dir, schedule)


def step() -> None:
    """Does nothing while no profiler runs."""
    if _Profiler._CURRENT_PROFILER is not None:
        _Profiler._CURRENT_PROFILER.step()
