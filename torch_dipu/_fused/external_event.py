"""The op through which a graph records an external event, or waits for it, at each replay."""

import torch
from torch import Tensor

from torch_dipu._fused.definition import define
from torch_dipu._runtime.streams import captured_events


def _replay(tensor: Tensor, number: int, waits: bool) -> None:
    if (event := captured_events.get(number)) is not None:
        (event.wait if waits else event.record)(torch.accelerator.current_stream(tensor.device))


# The tensor only names the device.
define(
    "external_event(Tensor(a!) self, int number, bool waits) -> ()",
    _replay,
    lambda tensor, number, waits: None,
    reads_values=True,
)
