"""Under torch.multiprocessing.spawn, rank 0 raises with a call under way that never ends."""

import signal
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

import torch_dipu  # noqa: F401


def run(rank, store):
    dist.init_process_group("nccl", f"file://{store}", timedelta(hours=1), world_size=2, rank=rank)
    if rank == 0:
        dist.all_reduce(torch.ones(4, device="cuda"), async_op=True)
        raise KeyError("a mistake of the program's")
    signal.pause()


if __name__ == "__main__":
    with pytest.raises(mp.ProcessRaisedException, match="a mistake"):
        mp.spawn(run, (sys.argv[1],), nprocs=2)
