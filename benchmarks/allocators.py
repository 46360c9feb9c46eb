"""Sets dipu's allocators beside PyTorch's CUDA allocator, on the same traces, with no GPU.

The two take turns on each trace, so that both meet the same load on the machine. A speed is the
median over the rounds of the ratio within a round. Bytes and device calls repeat exactly.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
Row = dict[str, Any]
TIGHT_DEVICE = 1.02


def json_lines(*command: object, **variables: str) -> list[Row]:
    """What a command prints, with the allocators' own variables unset but for those given."""
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("DIPU_", "PYTORCH_"))}
    done = subprocess.run(
        list(map(str, command)), env=clean | variables, stdout=subprocess.PIPE, text=True
    )
    return [json.loads(line) for line in done.stdout.splitlines()]


def peer(python: Path, trace: Path, options: str) -> Row:
    run = HERE / "torch_allocator_peer" / "run"
    rows = json_lines(sys.executable, run, python, trace, PYTORCH_CUDA_ALLOC_CONF=options)
    return rows[0] if rows else sys.exit(f"PyTorch's allocator did not complete {trace}.")


def dipu(trace: Path, *arguments: str, **variables: str) -> list[Row]:
    command = (sys.executable, "-m", "torch_dipu", "replay", "--json")
    return json_lines(*command, trace, *arguments, **variables)


@dataclass
class Comparison:
    name: str
    rounds: list[dict[str, Row]]  # Of "default", "expandable", "TORCH" and "BF".
    without_virtual_memory: Row
    on_tight_device: Row | None

    def __getitem__(self, side: str) -> Row:
        return self.rounds[0][side]

    def nanoseconds(self, side: str) -> float:
        return statistics.median(each[side]["ns_per_call"] for each in self.rounds)

    def speedup(self, algorithm: str) -> float:
        return statistics.median(
            min(each["default"]["ns_per_call"], each["expandable"]["ns_per_call"])
            / each[algorithm]["ns_per_call"]
            for each in self.rounds
        )


def compare(python: Path, trace: Path, round_count: int) -> Comparison:
    rounds = []
    for _ in range(round_count):
        default = peer(python, trace, "")
        torch, bf = dipu(trace, "--algorithm=TORCH", "--algorithm=BF")
        expandable = peer(python, trace, "expandable_segments:True")
        rounds.append({"default": default, "expandable": expandable, "TORCH": torch, "BF": bf})
    (separate,) = dipu(
        trace, "--algorithm=TORCH", DIPU_TORCH_ALLOCATOR_CONF="expandable_segments:False"
    )
    size = int(separate["peak_requested_bytes"] * TIGHT_DEVICE)
    tight = dipu(trace, "--algorithm=TORCH", f"--device-memory={size}")
    return Comparison(trace.name.partition(".")[0], rounds, separate, tight[0] if tight else None)


def overhead(row: Row) -> float:
    return row["peak_reserved_bytes"] / row["peak_requested_bytes"]


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    print()
    for cells in (headings, ["---"] + ["---:"] * (len(headings) - 1), *rows):
        print("|", " | ".join(cells), "|")


def print_times(results: list[Comparison]) -> None:
    print_table(
        ["ns a call", "PyTorch", "PyTorch, expandable", "TORCH", "BF"],
        [
            [
                each.name,
                *(f"{each.nanoseconds(side):.0f}" for side in ("default", "expandable")),
                *(f"{each.nanoseconds(a):.0f} ({each.speedup(a):.1f}x)" for a in ("TORCH", "BF")),
            ]
            for each in results
        ],
    )


def print_memory(results: list[Comparison]) -> None:
    table = {
        each.name: [
            overhead(row)
            for row in (
                *(each[side] for side in ("default", "expandable", "TORCH")),
                each.without_virtual_memory,
                each["BF"],
            )
        ]
        for each in results
    }
    table["geometric mean"] = [
        statistics.geometric_mean(column) for column in zip(*table.values(), strict=True)
    ]
    print_table(
        ["reserved / requested", "PyTorch", "PyTorch, expandable", "TORCH", "TORCH, no VM", "BF"],
        [[name, *(f"{ratio:.3f}" for ratio in ratios)] for name, ratios in table.items()],
    )


def print_device_calls(results: list[Comparison]) -> None:
    def calls(row: Row) -> str:
        return f"{row['device_mallocs']} + {row['device_frees']}"

    print_table(
        [
            "mallocs + frees",
            "PyTorch, expandable",
            "TORCH",
            "TORCH's calls once warm",
            f"pages moved at {TIGHT_DEVICE} x peak",
        ],
        [
            [
                each.name,
                calls(each["expandable"]),
                calls(each["TORCH"]),
                f"{each['TORCH']['warm_device_calls']:.0f}",
                str(each.on_tight_device["pages_moved"]) if each.on_tight_device else "no fit",
            ]
            for each in results
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="a Python that has a CUDA 13 build of torch")
    parser.add_argument("traces", type=Path, nargs="*", help="default: those in traces/")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds takes 1 or more")
    results = []
    for trace in options.traces or sorted((HERE / "traces").glob("*.trace.gz")):
        print(f"Replaying {trace.name}", file=sys.stderr, flush=True)
        results.append(compare(options.python, trace, options.rounds))
    print_times(results)
    print_memory(results)
    print_device_calls(results)


if __name__ == "__main__":
    main()
