"""Times a copy between two `sim` devices that are not peers, beside the plain way to make one.

The plain way is one whole copy down to pinned memory, and then one up. The two take turns, and each
figure is the median over the rounds.
"""

import argparse
import ctypes
import os
import statistics
import time
from collections.abc import Callable

MIB = 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--link-speed", default="1GiB", help="bytes a second, each way")
    parser.add_argument("--mib", type=int, default=256, help="the size of the copy")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    if min(arguments.mib, arguments.rounds) < 1:
        parser.error("--mib and --rounds must be at least 1")
    os.environ.update(
        DIPU_VENDOR="sim",
        DIPU_DEVICE_COUNT="2",
        DIPU_SIM_P2P="none",
        DIPU_SIM_LINK_SPEED=arguments.link_speed,
    )
    import torch

    from torch_dipu._boot.extension import load_extension

    pinned_bytes = ctypes.CDLL(
        str(load_extension() / "vendors/libdipu_sim.so")
    ).dipu_sim_pinned_bytes
    pinned_bytes.restype = ctypes.c_uint64

    values = torch.randint(256, (arguments.mib * MIB,), dtype=torch.uint8)
    source, target = values.to("cuda:0"), torch.empty_like(values, device="cuda:1")
    # The pool never shrinks, so what it holds afterwards is its peak.
    if not torch.equal(target.copy_(source).cpu(), values):
        raise SystemExit("The staged copy is wrong.")
    whole = torch.empty_like(values, pin_memory=True)

    def seconds(copy: Callable[[], object]) -> float:
        start = time.perf_counter()
        copy()
        torch.cuda.synchronize(1)
        return time.perf_counter() - start

    ways = (lambda: target.copy_(whole.copy_(source)), lambda: target.copy_(source))
    rounds = [[seconds(way) for way in ways] for _ in range(1 + arguments.rounds)]
    plain, staged = map(statistics.median, zip(*rounds[1:], strict=True))
    pool = pinned_bytes() - torch.cuda.host_memory_stats()["allocated_bytes.current"]

    print(f"{arguments.mib} MiB over links of {arguments.link_speed} a second")
    print(f"Down, then up  {plain * 1000:6.0f} ms  {arguments.mib:4} MiB pinned")
    print(f"Staged         {staged * 1000:6.0f} ms  {pool // MIB:4} MiB pinned")
    print(f"Speed-up       {plain / staged:6.2f}")


if __name__ == "__main__":
    main()
