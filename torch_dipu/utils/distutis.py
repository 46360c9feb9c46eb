"""Sets torch.distributed's variables from a launcher's. The module's spelling is DIPU's."""

import os
import re
import subprocess
from collections.abc import Callable

__all__ = ["auto_env"]


def _first_slurm_node() -> str:
    command = ["scontrol", "show", "hostname", os.environ["SLURM_NODELIST"]]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()[0]


def _mpirun_host() -> str:
    if found := re.search(r"tcp://([\d.]+)", os.environ.get("OMPI_MCA_orte_hnp_uri", "")):  # noqa: SIM112
        return found[1]
    raise RuntimeError("This Open MPI does not tell its address. Set MASTER_ADDR, or pass `addr`.")


# The variables of the rank and the size, and how to find the first node.
_LAUNCHERS: list[tuple[str, str, Callable[[], str]]] = [
    ("SLURM_PROCID", "SLURM_NTASKS", _first_slurm_node),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", _mpirun_host),
]


def auto_env(addr: str | None = None, port: int | str | None = None) -> None:
    """Under Slurm or Open MPI, sets RANK, WORLD_SIZE and MASTER_ADDR, and anywhere MASTER_PORT.

    The arguments outrank variables that are set already, and those outrank the launcher.
    """
    for name, given in (("MASTER_ADDR", addr), ("MASTER_PORT", port)):
        if given is not None:
            os.environ[name] = str(given)
    os.environ.setdefault("MASTER_PORT", "29500")
    for rank, size, first_node in _LAUNCHERS:
        if rank in os.environ:
            os.environ.setdefault("RANK", os.environ[rank])
            if "WORLD_SIZE" not in os.environ:
                os.environ["WORLD_SIZE"] = os.environ[size]
            if "MASTER_ADDR" not in os.environ:
                os.environ["MASTER_ADDR"] = first_node()
            return
