"""Jobs of three ranks, for tests in which a rank dies or its exit status matters."""

import contextlib
import os
import select
import signal
import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist

import torch_dipu
from tests.distributed.set_ups import LOOPBACK
from tests.support.processes import BROKEN_RULE

LONGEST_RUN_SECONDS = 120
SIZE = 3
LAST = SIZE - 1
LONG, SHORT = timedelta(seconds=60), timedelta(seconds=1)
KILLED = -signal.SIGKILL


def run_job(job, set_up, size=SIZE):
    """Calls the function on each rank, which then exits as a program does. Gives their results."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {"WORLD_SIZE": size, "RANKS_FOLDER": folder} | LOOPBACK
        ranks = [set_up.start(job, finalizes=True, RANK=rank, **variables) for rank in range(size)]
        results = [rank.finish(LONGEST_RUN_SECONDS) for rank in ranks]
    for rank, result in enumerate(results):
        print(f"---- Rank {rank} exited with {result.returncode}\n{result.stdout}{result.stderr}")
    return results


def statuses_of(job, set_up):
    results = run_job(job, set_up)
    assert not any(BROKEN_RULE in each.stderr for each in results)
    return [each.returncode for each in results]


def join(timeout):
    rank = int(os.environ["RANK"])
    torch.cuda.set_device(rank % torch_dipu.device_count())
    store = dist.FileStore(f"{os.environ['RANKS_FOLDER']}/store", -1)
    dist.init_process_group("nccl", store=store, rank=rank, world_size=SIZE, timeout=LONG)
    x = torch.ones(4, device="cuda")
    dist.all_reduce(x)
    assert x.tolist() == [SIZE] * 4
    dist.group.WORLD.set_timeout(timeout)
    return rank, store, x


def after_the_others(store, rank):
    """The last rank does nothing until the others have come here."""
    if rank < LAST:
        store.set(str(rank), "")
    else:
        store.wait([str(each) for each in range(LAST)], LONG)


def die_after_the_others(store, rank):
    after_the_others(store, rank)
    if rank == LAST:
        os.kill(os.getpid(), signal.SIGKILL)


def wait_for_exit(process):
    with contextlib.suppress(ProcessLookupError):
        assert select.select([os.pidfd_open(process)], [], [], LONG.seconds)[0]
