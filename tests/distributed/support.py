"""What the tests that run on several ranks share. pytest's own process counts as rank 0 of 3."""

import itertools
import os
from datetime import timedelta

import torch
import torch.distributed as dist

import torch_dipu
from torch_dipu import _C

RANK, SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 3))
RANKS = range(SIZE)
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
FOLDER = os.environ.get("RANKS_FOLDER")
DEVICE = torch.device(torch_dipu.diputype, RANK % torch_dipu.device_count())
VENDOR = _C.vendor().name
TIMEOUT = timedelta(seconds=120)

_stores = itertools.count()


def new_store():
    return dist.FileStore(f"{FOLDER}/store{next(_stores)}", SIZE)


def start(backend="dicl", store=None, timeout=TIMEOUT, **options):
    torch_dipu.set_device(DEVICE)
    store = store or new_store()
    dist.init_process_group(
        backend, store=store, rank=RANK, world_size=SIZE, timeout=timeout, **options
    )


def values(rank, count=6, dtype=torch.float32):
    """Small numbers on the CPU that differ between ranks and places."""
    return ((torch.arange(count) * 2 + rank * 3) % 7 + rank).to(dtype)


def mine(count=6, dtype=torch.float32):
    return values(RANK, count, dtype).to(DEVICE)


def total(count=6):
    return sum(values(rank, count) for rank in RANKS)


def blank(*shape, dtype=torch.float32):
    return torch.full(shape, 99).to(dtype).to(DEVICE)


def same(got, wanted):
    assert got.device == DEVICE
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    assert got.cpu().tolist() == wanted.tolist()
