"""The primitives under torch.cuda.memory."""

from torch_dipu import _C
from torch_dipu._cuda.replacement import Replacement, Wheels, primitives

REPLACEMENTS = [
    *primitives(_cuda_emptyCache=_C.empty_cache),
    Replacement(
        "torch._C._cuda_CUDAAllocator_AllocatorState",
        type("AllocatorState", (), {}),
        "Inductor imports it from any build that has CUDA.",
        Wheels.CPU,
    ),
]
