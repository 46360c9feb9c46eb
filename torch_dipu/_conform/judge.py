"""Whether what a kernel did keeps the rules, given what float64 and the CPU fallback give."""

import contextlib
from dataclasses import replace
from typing import Any

import torch

from torch_dipu import _C
from torch_dipu._conform import layouts
from torch_dipu._conform.compare import (
    MismatchError,
    aliasing,
    compare_trees,
    compare_values,
    require_equal,
)
from torch_dipu._conform.events import VerdictError
from torch_dipu._conform.exact import WITHOUT_REFERENCE, Reference, is_judged
from torch_dipu._conform.overloads import is_composite, is_fused, may_write, stem_of
from torch_dipu._conform.trees import Arguments, leaves_of, map_tensors, tensors_of
from torch_dipu._conform.trial import Outcome, Trial

GUARD_RULE = "A kernel writes only its results, and the arguments that its schema lets it."
DECLINE_RULE = "DIPU_UNSUPPORTED promises that no argument was written."
RANDOM_RULE = "The seed and offset from `random` determine all of a kernel's random numbers."
LAYOUT_RULE = "The results of a fused op are contiguous."
STREAM_RULE = "A kernel queues its work on the call's stream."


def _compare_leaves(place: int, actual: Any, expected: Any) -> None:
    try:
        if torch.is_tensor(actual):
            compare_values(actual, expected)
        elif actual is not None:
            compare_values(torch.tensor(actual), torch.tensor(expected))
    except MismatchError as error:
        raise MismatchError(f"item {place}: {error}") from None


def _compare_values(actual: Any, expected: Any) -> None:
    for place, pair in enumerate(zip(leaves_of(actual), leaves_of(expected), strict=True)):
        _compare_leaves(place, *pair)


def _require_same_dtype(actual: Any, expected: Any) -> None:
    if torch.is_tensor(expected):
        require_equal("the dtype", actual.dtype, expected.dtype)


def _written(trial: Trial, outcome: Outcome) -> list[Any]:
    return leaves_of((outcome.results, outcome.arguments if may_write(trial.op) else []))


def _require_close(trial: Trial, actual: Outcome, expected: Outcome) -> None:
    """float64 judges the dtypes that are less precise, and the fallback the rest."""
    plain = trial.plain()

    def run(arguments: Arguments) -> list[Any]:
        if is_fused(trial.op) and not may_write(trial.op):
            return leaves_of(trial.op(*map_tensors(torch.Tensor.cpu, arguments[0])))
        return _written(trial, replace(plain, arguments=arguments).run(False))

    has_parts = is_composite(trial.op) or is_fused(trial.op)
    reference = Reference(trial.op, plain.arguments, run, rounds_between_parts=has_parts)
    has_reference = stem_of(trial.op.name()) not in WITHOUT_REFERENCE
    pairs = zip(_written(trial, actual), _written(trial, expected), strict=True)
    for place, (leaf, wanted) in enumerate(pairs):
        if is_judged(leaf) and has_reference:
            reference.require(place, leaf)
        else:
            _compare_leaves(place, leaf, wanted)


def _require_contiguous(trial: Trial, actual: Outcome) -> None:
    for place, result in enumerate(tensors_of(actual.results)):
        if not result.is_contiguous():
            detail = f"{trial} gave result {place} the strides {result.stride()}"
            raise VerdictError("differs", detail, "", LAYOUT_RULE)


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
    written = dense if may_write(trial.op) else []
    for place, (old, new) in enumerate(zip(before, actual.arguments, strict=True)):
        if new.layout != torch.strided or _C.is_tiled(new) or not new.is_cuda:
            continue
        storage = new.untyped_storage()
        holes = [each for each in written if each.untyped_storage() is storage]
        is_resized = storage.nbytes() != old.untyped_storage().nbytes()
        if not is_resized and not torch.equal(*(_bytes_outside(x, holes) for x in (old, new))):
            detail = f"{trial} wrote to the storage of tensor argument {place}, where it may not"
            raise VerdictError("differs", detail, "", GUARD_RULE)


def _require_seeded(trial: Trial, actual: Outcome, expected: Outcome) -> None:
    def is_same(one: Outcome, other: Outcome) -> bool:
        with contextlib.suppress(MismatchError):
            _compare_values(one.results, other.results)
            return True
        return False

    if not is_same(actual, trial.run(with_kernels=True)):
        raise VerdictError("differs", f"{trial} gave two results for one seed", "", RANDOM_RULE)
    seeds = range(1, 5)
    varies = not any(is_same(expected, trial.plain().run(False, seed)) for seed in seeds)
    is_large = sum(each.numel() for each in tensors_of(actual.results)) >= 16
    if varies and is_large and all(is_same(actual, trial.run(True, seed)) for seed in seeds):
        raise VerdictError("differs", f"{trial} gave one result for five seeds", "", RANDOM_RULE)


def _is_random(trial: Trial, expected: Outcome) -> bool:
    """An op may draw and use nothing of it, as attention does without dropout."""
    with contextlib.suppress(MismatchError):
        for seed in range(1, 9):
            _compare_values(trial.run(False, seed).results, expected.results)
        return False
    return True


def judge(trial: Trial, actual: Outcome, expected: Outcome) -> None:
    try:
        ours, theirs = ((each.results, each.arguments) for each in (actual, expected))
        compare_trees(ours, theirs, _require_same_dtype)
        require_equal("the sharing of memory", aliasing(ours), aliasing(theirs))
        if (actual.drew or expected.drew) and _is_random(trial.plain(), expected):
            _require_seeded(trial, actual, expected)
        else:
            _require_close(trial, actual, expected)
    except MismatchError as error:
        rule = STREAM_RULE if trial.is_late else ""
        raise VerdictError("differs", f"{trial}, {error}", "", rule) from None
    _require_guards(trial, actual)
    if is_fused(trial.op):
        _require_contiguous(trial, actual)


def judge_refusal(trial: Trial, actual: Outcome) -> None:
    try:
        _compare_values(actual.arguments, trial.run(with_kernels=False).arguments)
    except MismatchError as error:
        detail = f"it declined {trial}, and in the arguments, {error}"
        raise VerdictError("differs", detail, "", DECLINE_RULE) from None
