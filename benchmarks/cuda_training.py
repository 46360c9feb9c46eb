"""Trains on an NVIDIA card with and without dipu's allocator, and prints a table.

Each side is a process of its own. They take turns on the card, in alternating order, with the same
seeds and deterministic kernels. The exit status is 1 if a target is missed.
"""

import argparse
import gc
import importlib
import multiprocessing
import os
import random
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

SLOWEST_RATIO = 1.01
VARIABLE_LENGTH = "GPT-2, variable length"


class Turn(NamedTuple):
    seconds: float  # For a step.
    losses: list[float]
    peak_reserved: int


_step: Callable[[], Any] | None = None


def start_side(modules: list[str]) -> None:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    for module in modules:
        importlib.import_module(module)
    import torch.utils.deterministic

    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


def prepare(workload: str, is_tiny: bool) -> None:
    import torch
    import transformers

    global _step
    _step = None
    gc.collect()
    torch.cuda.empty_cache()
    if "torch_dipu" in sys.modules:  # Its default is PyTorch's segments, which save nothing.
        settings = f"expandable_segments:{workload == VARIABLE_LENGTH}"
        torch._C._accelerator_setAllocatorSettings(settings)
    torch.cuda.reset_peak_memory_stats()
    torch.manual_seed(0)
    lengths = random.Random(0)
    optimizer: torch.optim.Optimizer

    if workload == "ResNet-50":
        shape: dict[str, Any] = {"depths": [1] * 4, "hidden_sizes": [16] * 4} if is_tiny else {}
        config = transformers.ResNetConfig(num_labels=1000, **shape)
        model = transformers.ResNetForImageClassification(config).cuda().train()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        images = torch.randn((2, 3, 32, 32) if is_tiny else (128, 3, 224, 224), device="cuda")
        labels = torch.randint(1000, images.shape[:1], device="cuda")
    else:
        shape = {"n_layer": 1, "n_embd": 24, "vocab_size": 100} if is_tiny else {}
        config = transformers.GPT2Config(use_cache=False, **shape)
        model = transformers.GPT2LMHeadModel(config).cuda().train()
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
        tokens = torch.randint(config.vocab_size, (8, 32 if is_tiny else 1024), device="cuda")

    def batch() -> dict[str, torch.Tensor]:
        if workload == "ResNet-50":
            return {"pixel_values": images, "labels": labels}
        share = lengths.lognormvariate(-1, 0.5) if workload == VARIABLE_LENGTH else 1
        chosen = tokens[:, : max(int(share * tokens.shape[1]), 2)].contiguous()
        return {"input_ids": chosen, "labels": chosen}

    def step() -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(**batch()).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    _step = step


def take_turn(steps: int) -> Turn:
    import torch

    assert _step is not None
    torch.cuda.synchronize()
    start = time.perf_counter()
    losses = [_step() for _ in range(steps)]
    torch.cuda.synchronize()
    seconds = (time.perf_counter() - start) / steps
    return Turn(seconds, [loss.item() for loss in losses], torch.cuda.max_memory_reserved())


def compare(sides: list[ProcessPoolExecutor], workload: str, options: argparse.Namespace) -> bool:
    """Prints the workload's row, and returns whether it meets its targets."""
    for prepared in [side.submit(prepare, workload, options.tiny) for side in sides]:
        prepared.result()
    plain, ours = turns = list[Turn](), list[Turn]()
    for number in range(options.rounds + 1):  # The first is not timed.
        for index in (0, 1) if number % 2 else (1, 0):
            turns[index].append(sides[index].submit(take_turn, options.steps).result())

    pairs = list(zip(plain, ours, strict=True))
    ratio = statistics.median(b.seconds / a.seconds for a, b in pairs[1:])
    are_equal = all(a.losses == b.losses for a, b in pairs)
    if workload == VARIABLE_LENGTH:
        target, is_met = "less memory with pages", ours[-1].peak_reserved < plain[-1].peak_reserved
    else:
        target, is_met = f"ratio at most {SLOWEST_RATIO}", ratio <= SLOWEST_RATIO
    times = (statistics.median(turn.seconds for turn in side[1:]) for side in turns)
    cells = [
        workload,
        " / ".join(f"{seconds * 1000:.1f}" for seconds in times),
        f"{ratio:.3f}",
        " / ".join(f"{side[-1].peak_reserved / 2**20:.0f}" for side in turns),
        "equal" if are_equal else "DIFFERENT",
        f"{target}: {'met' if is_met else 'MISSED'}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return is_met and are_equal


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=12, help="timed turns of each side")
    parser.add_argument("--steps", type=int, default=8, help="steps in a turn")
    parser.add_argument("--tiny", action="store_true", help="toy models, to try the script out")
    options = parser.parse_args()
    if min(options.rounds, options.steps) < 1:
        parser.error("--rounds and --steps take numbers above 0")

    context = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, context, start_side, ([],)) as plain,
        ProcessPoolExecutor(1, context, start_side, (["torch_dipu"],)) as ours,
    ):
        print("| PyTorch / dipu | ms a step | Ratio | Peak reserved MiB | Losses | Target |")
        print("|---|---:|---:|---:|---|---|")
        workloads = (VARIABLE_LENGTH, "GPT-2", "ResNet-50")
        results = [compare([plain, ours], workload, options) for workload in workloads]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
