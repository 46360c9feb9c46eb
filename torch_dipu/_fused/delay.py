"""The op under `torch.cuda._sleep`. A vendor's kernel keeps the stream busy for that long."""

import time

from torch import Tensor

from torch_dipu._fused.definition import define


def _wait_on_the_host(tensor: Tensor, nanoseconds: int) -> None:
    time.sleep(nanoseconds / 1e9)


# The tensor only names the device. It counts as written so that compilers keep the call.
define(
    "delay(Tensor(a!) self, int nanoseconds) -> ()",
    _wait_on_the_host,
    lambda tensor, nanoseconds: None,
    reads_values=True,
)
