"""The types of `op`, by which programs choose among NVIDIA's kernels. dipu makes its own choice."""

from typing import TypeAlias


class AttentionOpBase:
    NAME: str

    @classmethod
    def is_available(cls) -> bool:
        return True


class AttentionFwOpBase(AttentionOpBase):
    pass


class AttentionBwOpBase(AttentionOpBase):
    pass


AttentionOp: TypeAlias = tuple[type[AttentionFwOpBase] | None, type[AttentionBwOpBase] | None]
