"""Sends as many tensors as the argument says through a queue, and keeps them all on both sides."""

import resource
import sys
from pathlib import Path

import torch
import torch.multiprocessing as mp

import torch_dipu  # noqa: F401

PATIENCE_SECONDS = 60


def segments_mapped():
    return Path("/proc/self/maps").read_text().count("/SYSV")


def child(inbox, count):
    kept = [inbox.get(timeout=PATIENCE_SECONDS) for _ in range(count)]
    assert torch.cat(kept).tolist() == list(range(count))
    assert 0 < segments_mapped() < 50
    torch._foreach_neg_(kept)


def main(count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    context = mp.get_context("fork")
    inbox = context.Queue()
    inbox.cancel_join_thread()
    receiver = context.Process(target=child, args=(inbox, count))
    receiver.start()
    kept = [torch.tensor([value], device="cuda") for value in range(count)]
    for tensor in kept:
        inbox.put(tensor)
    receiver.join()
    assert receiver.exitcode == 0
    assert torch.cat(kept).neg().tolist() == list(range(count)), "the receiver wrote in place"


if __name__ == "__main__":
    main(int(sys.argv[1]))
