"""The chart of `dipu replay --plot`."""

from pathlib import Path

from matplotlib.figure import Figure

# Samples of the number of calls so far, the bytes requested and the bytes reserved.
Timeline = list[tuple[int, int, int]]


def draw(path: Path, panels: list[tuple[str, dict[str, Timeline]]]) -> None:
    """A panel for each trace, with a line for each algorithm above what was requested."""
    figure = Figure(figsize=(10, 3.2 * len(panels)), layout="constrained")
    for position, (title, timelines) in enumerate(panels, start=1):
        axes = figure.add_subplot(len(panels), 1, position)
        calls, requested, _ = zip(*next(iter(timelines.values())), strict=True)
        unit, scale = ("GiB", 2**30) if max(requested) >= 2**30 else ("MiB", 2**20)
        axes.fill_between(calls, [n / scale for n in requested], color="0.85", label="requested")
        for name, timeline in timelines.items():
            axes.plot(calls, [reserved / scale for _, _, reserved in timeline], lw=1, label=name)
        axes.set_title(title, parse_math=False)
        axes.set(xlabel="calls", ylabel=f"{unit} reserved", ylim=0)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    figure.savefig(path)
