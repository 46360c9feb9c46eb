"""The fused ops that ATen lacks, as `torch.ops.dipu.*`. Importing this package defines them."""

from torch_dipu._fused import (  # noqa: F401
    attention,
    attention_general,
    delay,
    external_event,
    rms_norm,
    rotary,
    swiglu,
)
