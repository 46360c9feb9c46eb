from contextlib import contextmanager

import torch
from torch import cuda

from tests.support.set_ups import (
    HOST,
    SIM,
    algorithm,
)

MIB = 2**20
ALGORITHMS = ["TORCH", "BF", "BS", "RAW"]
ON_HOST = [HOST.but(f"host, {name}", **algorithm(name)) for name in ALGORITHMS]
ON_SIM = [SIM.but(f"sim, {name}", **algorithm(name)) for name in ALGORITHMS]
ON_SIM += [SIM.but(DIPU_SIM_VIRTUAL_MEMORY="off")]


def block(size, device="cuda"):
    return torch.empty(size, dtype=torch.uint8, device=device)


@contextmanager
def recording(*args, **options):
    cuda.memory._record_memory_history(*args, **options)
    try:
        yield
    finally:
        cuda.memory._record_memory_history(None)
