"""Times dipu beside plain CPU PyTorch: tiny ops, a distilgpt2 training step, and the import.

Each side is a process of its own, and the CPU's never loads dipu. They take turns, so that both
meet the same load on the machine. Each figure is the median over the rounds.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Workloads = dict[str, Callable[[], float]]

TINY_OPS = {
    "add": "a + b",
    "relu_": "a.relu_()",
    "mm": "torch.mm(a, b)",
    "sum": "a.sum()",
    "cat": "torch.cat((a, b))",
    "t": "a.t()",
}
TIME_IMPORT = """
import time, torch
start = time.perf_counter()
import torch_dipu
print(time.perf_counter() - start)
"""


def tiny_ops(device: str) -> Workloads:
    import torch

    names = {"torch": torch, "a": torch.randn(4, 4).to(device), "b": torch.randn(4, 4).to(device)}

    def timed(statement: str, calls: int = 1000) -> Callable[[], float]:
        timer = timeit.Timer(statement, globals=names)
        return lambda: min(timer.repeat(5, calls)) / calls

    return {name: timed(statement) for name, statement in TINY_OPS.items()}


def training(device: str) -> Workloads:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    model.to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    tokens = torch.randint(model.config.vocab_size, (2, 128)).to(device)

    def step() -> float:
        start = time.perf_counter()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        return time.perf_counter() - start

    return {"step": step}


SUITES = {"tiny": tiny_ops, "training": training}


def serve(suite: str, device: str) -> None:
    """Runs the workload that each line of input names, and answers with its seconds."""
    workloads = SUITES[suite](device)
    print(json.dumps(list(workloads)), flush=True)
    for line in sys.stdin:
        print(workloads[line.strip()](), flush=True)


@contextmanager
def worker(suite: str, device: str) -> Iterator[tuple[list[str], Callable[[str], float]]]:
    environment = os.environ | {"DIPU_AUTOLOAD": str(int(device == "cuda"))}
    command = [sys.executable, __file__, "--serve", suite, device]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as process:

        def answer() -> str:
            assert process.stdout is not None
            return process.stdout.readline() or sys.exit(f"The {device} side of {suite} failed.")

        def run(name: str) -> float:
            print(name, file=process.stdin, flush=True)
            return float(answer())

        yield json.loads(answer()), run


def compare(suite: str, rounds: int) -> dict[str, tuple[float, float]]:
    """The seconds of each workload on the CPU and on dipu, after three rounds to warm up."""
    with worker(suite, "cpu") as (names, on_cpu), worker(suite, "cuda") as (_, on_dipu):
        results = {}
        for name in names:
            pairs = [(on_cpu(name), on_dipu(name)) for _ in range(3 + rounds)][3:]
            cpu, dipu = zip(*pairs, strict=True)
            results[name] = statistics.median(cpu), statistics.median(dipu)
    return results


def report_tiny(rounds: int) -> None:
    results = compare("tiny", rounds)
    for name, (cpu, dipu) in results.items():
        print(f"{name:6} CPU {cpu * 1e6:5.2f} us   dipu {dipu * 1e6:5.2f} us   {dipu / cpu:.2f}")
    mean = statistics.geometric_mean(dipu / cpu for cpu, dipu in results.values())
    print(f"Tiny ops cost {mean:.2f} times the CPU's, in geometric mean.")


def report_training(rounds: int) -> None:
    cpu, dipu = compare("training", rounds)["step"]
    print(
        f"A training step takes {dipu:.3f} s against {cpu:.3f} s: {cpu / dipu:.2f} times as fast."
    )


def report_import(rounds: int) -> None:
    environment = os.environ | {"DIPU_AUTOLOAD": "0"}
    command = [sys.executable, "-c", TIME_IMPORT]
    seconds = [
        float(subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL))
        for _ in range(rounds)
    ]
    print(f"Importing torch_dipu adds {statistics.median(seconds):.3f} s to importing torch.")


def main() -> None:
    reports = {"tiny": report_tiny, "training": report_training, "import": report_import}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=reports)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(*options.serve)
        return
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    for name in [options.only] if options.only else reports:
        reports[name](options.rounds)


if __name__ == "__main__":
    main()
