"""One of a vendor's kernels, against the same calls through the CPU fallback.

The fallback gives CUDA's shapes and dtypes, and in float64 it gives the values. Kernels are off but
for the call that is tried, and nothing is composed, so that no other kernel shares the blame.
"""

import zlib
from collections import Counter
from dataclasses import replace

import torch

from torch_dipu import _C
from torch_dipu._compose.attempts import use_recipes
from torch_dipu._conform.events import VerdictError, tell
from torch_dipu._conform.exact import REFUSALS
from torch_dipu._conform.judge import judge, judge_refusal
from torch_dipu._conform.overloads import op_listed_as, out_names, stem_of
from torch_dipu._conform.trees import tensors_of
from torch_dipu._conform.trial import Trial
from torch_dipu._conform.variations import DTYPES, trials_of


def _is_refused_without_kernels(trial: Trial, error: Exception) -> bool:
    """Some ops take only contiguous tensors. A fault of the device's is no such refusal."""
    try:
        trial.run(with_kernels=False)
    except Exception as other:
        return str(other) == str(error) and "CUDA error" not in str(error)
    return False


def _attempt(trial: Trial) -> bool | None:
    """Whether the kernel took the call. None if it is no valid call."""
    tell("doing", f"running {trial}")
    try:
        expected = trial.plain().run(with_kernels=False)
    except REFUSALS:
        return None
    try:
        actual = trial.run(with_kernels=True)
    except Exception as error:
        if trial.is_rearranged and _is_refused_without_kernels(trial, error):
            return None
        raise VerdictError("wrong", f"{trial} raised {type(error).__name__}: {error}") from None
    was_taken = stem_of(trial.op.name()) in actual.kernels
    if was_taken:
        judge(trial, actual, expected)
    # Other kernels have checks of their own, and the fallback writes any `out` anew.
    elif not actual.kernels and not out_names(trial.op):
        judge_refusal(trial, actual)
    return was_taken


def _elements_in(trial: Trial) -> int:
    return sum(tensor.numel() for tensor in tensors_of(trial.arguments))


def check_kernel(schema: str, takes: str, refusal: str, has_streams: bool) -> str:
    """`takes` is "tiled" if the kernel reads tiles. `refusal` is why `supports` said no."""
    if refusal:
        raise VerdictError("absent", refusal)
    op = op_listed_as(schema)
    torch.manual_seed(zlib.crc32(schema.encode()))
    outcomes: Counter[bool | None] = Counter()
    taken: dict[str, None] = {}
    plain = []
    _C.use_kernels(False)
    use_recipes(False)
    try:
        for dtype in DTYPES:
            for trial in trials_of(op, dtype, takes == "tiled"):
                outcomes[was_taken := _attempt(trial)] += 1
                if was_taken:
                    taken[str(dtype).removeprefix("torch.")] = None
                    plain += [] if trial.note else [trial]
        if has_streams and plain:
            _attempt(replace(max(plain, key=_elements_in), note="behind other work", is_late=True))
    finally:
        _C.use_kernels(True)
        use_recipes(True)
    if not outcomes[True]:
        declined = f"it took none of {outcomes[False]} calls"
        raise VerdictError("untested", declined if outcomes[False] else "no sample reaches it")
    valid = outcomes[True] + outcomes[False]
    return f"took {outcomes[True]} of {valid} calls ({', '.join(taken)})"
