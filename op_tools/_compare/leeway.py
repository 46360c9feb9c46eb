"""How far a right kernel may be from the float64 reference, beyond its result's own rounding.

A right kernel computes in float32 and rounds once, and a composite op is a chain of such kernels.
Where terms cancel, those roundings are large beside the result. No formula gives their size for
every op, so it is measured, by further runs on the CPU of the calls that fail the plain comparison.
None of the runs sums in 16 bits, or rounds a coordinate or an operand that is a number.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from op_tools._base.ops import Op, words
from op_tools._base.parsers import Tolerance
from op_tools._base.tensors import is_ordinary, plain_values, storage_id
from op_tools._base.trees import Args, Kwargs, is_tensor, tensors_in
from op_tools._compare.comparison import agreeing, widest
from op_tools._compare.precision import TO_SINGLE, Precision
from op_tools._compare.reference import Variation

# Repeats the call or its backward, and gives a value for each of its comparisons.
Rerun = Callable[[Precision, Variation | None], list[Any]]

_MARGIN = 4  # Over the largest effect that a run has shown anywhere in a tensor.
_ELEMENT_MARGIN = 64  # Over the effect on one element, which may be small by chance.
_FLOAT32_NOISE = 2.0**-19  # What the roundings in a long sum of products come to, for each term.
_LONG_SUM = 1 << 16  # With more terms, some of the CPU's own float32 kernels drift.
# Odd numbers with well-mixed bits, one for each trial.
_MULTIPLIERS = (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x14057B7EF767814F)
# CUDA rounds these ops' limits and divisors to the tensor's dtype, which can move a step.
_STEPPED = words(
    "eq ne lt le gt ge clamp clip clamp_min clamp_max hardtanh threshold _threshold hardshrink "
    "softshrink histc remainder fmod __mod__ __imod__ __rmod__"
)


@dataclass
class Doubt:
    """A tensor that has failed the plain comparison, and what speaks for it so far."""

    position: int  # Among the values of a `Rerun`.
    actual: Tensor
    expected: Tensor
    tolerance: Tolerance
    precision: torch.dtype
    alternatives: list[Tensor] = field(default_factory=list)  # As right as `expected`.
    noise: Tensor | None = None
    is_cleared: bool = False

    def allow(self, alternative: Tensor | None = None, noise: Tensor | None = None) -> None:
        if alternative is not None:
            self.alternatives.append(alternative)
        if noise is not None:
            self.noise = noise if self.noise is None else torch.maximum(self.noise, noise)
        passed = torch.zeros_like(self.actual, dtype=torch.bool)
        for right in (*self.alternatives, self.expected):
            if right.shape == self.actual.shape:
                passed |= agreeing(self.actual, right, self.tolerance, self.precision, self.noise)
                if passed.all():
                    self.is_cleared = True
                    return

    def effect_of(self, value: Tensor, own_share: float) -> Tensor:
        """How far another run has moved each element, beyond a share of the element's size."""
        if not self.actual.shape == self.expected.shape == value.shape:
            return torch.zeros_like(self.actual, dtype=torch.float64)
        expected = widest(self.expected)
        effect = (widest(value) - expected).abs() - own_share * expected.abs()
        return effect.nan_to_num(0.0, 0.0, 0.0).clamp_min(0)


@dataclass
class Inquiry:
    """The further runs of one call, or of its backward."""

    op: Op
    precision: Precision  # The reference's.
    half: torch.dtype | None  # The 16-bit dtype that the call may have kept its steps in.
    terms: int  # The size of the call's largest tensor.
    is_backward: bool
    rerun: Rerun

    def settle(self, doubts: list[Doubt]) -> None:
        """Clears those that rounding explains. The cheapest and likeliest cause is tried first."""
        self._in_float32([d for d in doubts if self.terms <= _LONG_SUM * d.actual.numel()])
        if self.half:
            self._with_rounded_steps(doubts, self.half)
        if self.op.word in _STEPPED or self.op.word.removesuffix("_") in _STEPPED:
            for doubt, value in self._run(doubts, self.precision._replace(casts={})):
                doubt.allow(value)
        for multiplier in _MULTIPLIERS:
            self._with_moved_inputs(doubts, multiplier)

    def _in_float32(self, doubts: list[Doubt]) -> None:
        """It also has float32's default epsilons, and takes its side where a function jumps."""
        for doubt, value in self._run(doubts, self.precision._replace(casts=TO_SINGLE)):
            doubt.allow(value)

    def _with_rounded_steps(self, doubts: list[Doubt], half: torch.dtype) -> None:
        def nudge(values: Tensor, may_be_cast: bool) -> Tensor:
            if "attention" in self.op.word:  # Fused kernels round their weights to 16 bits.
                return _moved(values, torch.finfo(half).eps / 2, _MULTIPLIERS[0])
            return _rounded(values, half) if may_be_cast else values

        for doubt, value in self._run(
            doubts, self.precision, Variation(nudge, _RoundedSteps(half))
        ):
            if not doubt.actual.is_floating_point():
                continue
            effect = doubt.effect_of(value, torch.finfo(doubt.precision).eps / 2)
            # Gradients overflow by design under a `GradScaler`. A result must not.
            is_usable = self.is_backward or bool(value.isfinite().all())
            doubt.allow(value if is_usable else None, _MARGIN * effect.max())

    def _with_moved_inputs(self, doubts: list[Doubt], multiplier: int) -> None:
        """A rounding inside a kernel does what a small change of its inputs would."""

        def moving(size: float) -> Variation:
            return Variation(lambda values, _: _moved(values, size, multiplier))

        ups, downs = (
            list(self._run(doubts, self.precision, moving(sign * _FLOAT32_NOISE)))
            for sign in (1, -1)
        )
        for (doubt, up), (_, down) in zip(ups, downs, strict=False):
            if doubt.actual.is_floating_point() or doubt.actual.is_complex():
                # A jump, as of `floor`, lies on one side only, and is no rounding.
                effect = torch.minimum(
                    *(doubt.effect_of(x, 2 * _FLOAT32_NOISE) for x in (up, down))
                )
                doubt.allow(noise=torch.minimum(_ELEMENT_MARGIN * effect, _MARGIN * effect.max()))

    def _run(
        self, doubts: list[Doubt], precision: Precision, variation: Variation | None = None
    ) -> Iterator[tuple[Doubt, Tensor]]:
        doubts = [doubt for doubt in doubts if not doubt.is_cleared]
        if not doubts:
            return
        # In inference mode, a dispatch mode would not be shown the steps of a composite op.
        has_gradients = self.is_backward or torch.is_grad_enabled()
        try:
            with torch.inference_mode(False), torch.set_grad_enabled(has_gradients):
                values = self.rerun(precision, variation)
        except Exception:  # The CPU lacks the kernel, or the moved inputs are not valid.
            return
        for doubt in doubts:
            if doubt.position < len(values) and is_tensor(value := values[doubt.position]):
                yield doubt, plain_values(value)


def _rounded(values: Tensor, dtype: torch.dtype) -> Tensor:
    return values.to(dtype).to(values.dtype) if values.is_floating_point() else values


def _moved(values: Tensor, size: float, multiplier: int) -> Tensor:
    """Changes each value by up to `size` of itself. Equal values stay equal, so ties stay ties."""
    bits = (values.abs() if values.is_complex() else values).detach().view(torch.int64)
    shares = ((bits ^ (bits >> 29)) * multiplier).double() * 2.0**-63
    return values * (1 + size * shares)


class _RoundedSteps(TorchDispatchMode):
    """Rounds what one float64 kernel has made, when another is about to read it."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        self._unread: dict[int, Tensor] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing is compiled here, and skipping would import the compiler.

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.is_view:
            return func(*args, **kwargs)
        for tensor in tensors_in((*args, *kwargs.values())):
            if (made := self._unread.pop(storage_id(tensor), None)) is not None:
                made.copy_(made.to(self._dtype))
        result = func(*args, **kwargs)
        # Further results are statistics for the backward, which the other kernels keep in float32.
        is_group_norm = func is torch.ops.aten.native_group_norm.default
        for made in tensors_in(result)[: None if is_group_norm else 1]:
            # Autograd has tensors of zeros with no memory, which nothing may write.
            if made.dtype == torch.float64 and is_ordinary(made) and made.data_ptr():
                self._unread[storage_id(made)] = made.detach()
        return result
