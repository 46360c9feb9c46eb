"""Whether what a kernel did keeps the rules, given what the CPU fallback did."""

import contextlib
from typing import Any

import torch
from torch._ops import OpOverload

from torch_dipu import _C
from torch_dipu._conform import layouts
from torch_dipu._conform.compare import TOLERANCES, Comparison, MismatchError, compare_values
from torch_dipu._conform.events import VerdictError
from torch_dipu._conform.overloads import stem_of
from torch_dipu._conform.trees import leaves_of, tensors_of
from torch_dipu._conform.trial import Outcome, Trial

# A chip's float32 functions need not be as exact as the CPU's.
_TOLERANCES = {**TOLERANCES, torch.float32: 1e-4}
_GRADIENT_SLACK = 4  # A backward starts from the forward's rounded results.

_GUARD_RULE = "A kernel writes only its results, and the arguments that its schema lets it."
_DECLINE_RULE = "DIPU_UNSUPPORTED promises that no argument was written."
_RANDOM_RULE = "The seed and offset from `random` determine all of a kernel's random numbers."
_STREAM_RULE = "A kernel queues its work on the call's stream."


def _compare_values(actual: Any, expected: Any, slack: float = 1) -> None:
    tolerances = {dtype: slack * share for dtype, share in _TOLERANCES.items()}
    for place, pair in enumerate(zip(leaves_of(actual), leaves_of(expected), strict=True)):
        try:
            if torch.is_tensor(pair[0]):
                compare_values(*pair, tolerances=tolerances)
            elif pair[0] is not None:
                compare_values(torch.tensor(pair[0]), torch.tensor(pair[1]), tolerances=tolerances)
        except MismatchError as error:
            raise MismatchError(f"item {place}: {error}") from None


def _may_write(op: OpOverload) -> bool:
    """Batch norm updates its running statistics, whatever its schema says."""
    return op._schema.is_mutable or stem_of(op.name()).endswith(("batch_norm", "instance_norm"))


def _written(trial: Trial, outcome: Outcome) -> Any:
    return outcome.results, outcome.arguments if _may_write(trial.op) else []


def _require_close(trial: Trial, actual: Outcome, expected: Outcome) -> None:
    """A kernel may also be nearer to the exact result than the CPU's is."""
    slack = _GRADIENT_SLACK if trial.has_gradients else 1
    try:
        _compare_values(_written(trial, actual), _written(trial, expected), slack)
    except MismatchError as mismatch:
        try:
            exact = trial.in_double().run(with_kernels=False)
            _compare_values(_written(trial, actual), _written(trial, exact), slack)
        except (MismatchError, RuntimeError, ValueError):
            raise mismatch from None


def _bytes_outside(tensor: torch.Tensor, holes: list[torch.Tensor]) -> torch.Tensor:
    """The tensor's whole storage, with zeros where views like those in `holes` lie."""
    whole = layouts.whole_storage(tensor).cpu()
    for hole in holes:
        view = whole.view(hole.dtype)
        view.as_strided(hole.shape, hole.stride(), hole.storage_offset()).zero_()
    return whole


def _require_guards(trial: Trial, actual: Outcome) -> None:
    before = tensors_of(trial.arguments)
    dense = [each for each in actual.arguments if each.layout == torch.strided]
    written = dense if _may_write(trial.op) else []
    for place, (old, new) in enumerate(zip(before, actual.arguments, strict=True)):
        if new.layout != torch.strided or _C.is_tiled(new) or not new.is_cuda:
            continue
        storage = new.untyped_storage()
        holes = [each for each in written if each.untyped_storage() is storage]
        is_resized = storage.nbytes() != old.untyped_storage().nbytes()
        if not is_resized and not torch.equal(*(_bytes_outside(x, holes) for x in (old, new))):
            detail = f"{trial} wrote to the storage of tensor argument {place}, where it may not"
            raise VerdictError("differs", detail, "", _GUARD_RULE)


def _require_seeded(trial: Trial, actual: Outcome, expected: Outcome) -> None:
    def is_same(one: Outcome, other: Outcome) -> bool:
        with contextlib.suppress(MismatchError):
            _compare_values(one.results, other.results)
            return True
        return False

    if not is_same(actual, trial.run(with_kernels=True)):
        raise VerdictError("differs", f"{trial} gave two results for one seed", "", _RANDOM_RULE)
    seeds = range(1, 5)
    varies = not any(is_same(expected, trial.plain().run(False, seed)) for seed in seeds)
    is_large = sum(each.numel() for each in tensors_of(actual.results)) >= 16
    if varies and is_large and all(is_same(actual, trial.run(True, seed)) for seed in seeds):
        raise VerdictError("differs", f"{trial} gave one result for five seeds", "", _RANDOM_RULE)


def _is_random(trial: Trial, expected: Outcome) -> bool:
    """An op may draw and use nothing of it, as attention does without dropout."""
    with contextlib.suppress(MismatchError):
        for seed in range(1, 9):
            _compare_values(trial.run(False, seed).results, expected.results)
        return False
    return True


def judge(trial: Trial, actual: Outcome, expected: Outcome) -> None:
    try:
        structure = [(each.results, each.arguments) for each in (actual, expected)]
        Comparison(checks_values=False).trees(*structure)
        if (actual.drew or expected.drew) and _is_random(trial.plain(), expected):
            _require_seeded(trial, actual, expected)
        else:
            _require_close(trial, actual, expected)
    except MismatchError as error:
        rule = _STREAM_RULE if trial.is_late else ""
        raise VerdictError("differs", f"{trial}, {error}", "", rule) from None
    _require_guards(trial, actual)


def judge_refusal(trial: Trial, actual: Outcome) -> None:
    try:
        _compare_values(actual.arguments, trial.run(with_kernels=False).arguments)
    except MismatchError as error:
        detail = f"it declined {trial}, and in the arguments, {error}"
        raise VerdictError("differs", detail, "", _DECLINE_RULE) from None
