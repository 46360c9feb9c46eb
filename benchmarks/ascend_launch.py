"""Times the host's part of launching tiny ops on `ascend`, over the same ops on CPU tensors.

CANN is the tests' stand-in, with its ops and descriptors set to do nothing, so this measures dipu
and PyTorch alone. The CPU's times come from a process without dipu, by turns with the device's.
Run it from the checkout's root, as `python -m benchmarks.ascend_launch`.
"""

import argparse
import importlib
import multiprocessing
import os
import statistics
import timeit
from multiprocessing.connection import Connection

STATEMENTS = {
    "add": "a + b",
    "add_": "a.add_(b)",
    "mul by a number": "a * 2.0",
    "add, broadcast": "a + row",
    "relu": "a.relu()",
    "gelu": "F.gelu(a)",
    "less than": "a < b",
    "where": "torch.where(mask, a, b)",
    "cast": "a.half()",
    "copy_": "a.copy_(b)",
    "fill_": "a.fill_(1.0)",
    "cat": "torch.cat((a, b))",
    "sum": "a.sum()",
    "softmax": "a.softmax(1)",
    "mm": "a @ b",
    "linear": "F.linear(a, b, row)",
    "layer_norm": "F.layer_norm(a, (4,), row, row)",
    "embedding": "F.embedding(indices, a)",
}
CALLS = 300


def serve(device: str, connection: Connection) -> None:
    """Answers each statement with its seconds, until an empty one."""
    import torch

    if device == "cuda":
        import torch_dipu  # noqa: F401
    tensors = {"a": torch.ones(4, 4), "b": torch.ones(4, 4), "row": torch.ones(4)}
    tensors |= {"mask": torch.ones(4, 4).bool(), "indices": torch.arange(4)}
    names = {name: tensor.to(device) for name, tensor in tensors.items()}
    while statement := connection.recv():
        timer = timeit.Timer(statement, globals={"torch": torch, "F": torch.nn.functional, **names})
        connection.send(min(timer.repeat(3, CALLS)) / CALLS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be 1 or more")

    install = importlib.import_module(
        "tests.vendors.ascend.install"
    )  # Unannotated, so hidden from mypy.
    os.environ.update(install.variables(STAND_IN_IDLE="1"), OMP_NUM_THREADS="1")
    context = multiprocessing.get_context("spawn")
    workers = []
    for device in ("cpu", "cuda"):
        near, far = context.Pipe()
        context.Process(target=serve, args=(device, far), daemon=True).start()
        far.close()
        workers.append(near)

    def seconds(worker: Connection, statement: str) -> float:
        worker.send(statement)
        return worker.recv()

    print(f"{'Op':18}{'CPU':>10}{'ascend':>10}{'Ratio':>8}")
    for name, statement in STATEMENTS.items():
        times = [[seconds(worker, statement) for worker in workers] for _ in range(rounds)]
        on_cpu, on_device = (statistics.median(each) * 1e6 for each in zip(*times, strict=True))
        ratio = statistics.median(ours / theirs for theirs, ours in times)
        print(f"{name:18}{on_cpu:7.2f} us{on_device:7.2f} us{ratio:8.2f}")
    for worker in workers:
        worker.send("")


if __name__ == "__main__":
    main()
