"""The fused ops that ATen lacks, as `torch.ops.dipu.*`. Importing this package defines them."""

from torch_dipu._fused import attention, attention_general, rms_norm, rotary, swiglu  # noqa: F401
