"""What the programs of test_binding.py use. Importing it must not import dipu."""

import os

import torch


def cpus(task=0):
    return os.sched_getaffinity(task)


def use(index):
    torch.empty(1, device=f"cuda:{index}")


def print_reason(index):
    from torch_dipu import _C

    print(_C.affinity_of(index)["reason"])
