"""Runs a recipe so that the op keeps its errors, dtypes, strides, `out=` and aliasing."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from torch_dipu import _C
from torch_dipu._compose import forms, recipes
from torch_dipu._compose.book import NARROW, NOT_COVERED, REAL, Recipe, recipes_of, require
from torch_dipu._compose.mending import call, casting_recipes, mending_recipes

for _module in pkgutil.iter_modules(recipes.__path__):
    importlib.import_module(f"{recipes.__name__}.{_module.name}")

_STRUCTURED = torch._C.DispatchKey.CompositeExplicitAutogradNonFunctional

# By op: why its latest call's recipes were given up. A missing part tells more than `require`.
refusals: dict[str, str] = {}
_are_used = True


def use_recipes(are_used: bool) -> None:
    """For all threads. Without recipes, a call that its kernel declines falls back."""
    global _are_used
    _are_used = are_used
    _C.forget_plans()


def _choices(op: OpOverload, has_kernel: bool) -> list[tuple[OpOverload, Recipe]]:
    """Each recipe, with the overload that it was written for."""
    choices = [(op, each) for each in mending_recipes(op)] if has_kernel else []
    choices += casting_recipes(op) if has_kernel else []
    for overload in dict.fromkeys([op, forms.functional_form(op)]):
        if overload is not None:
            choices += [(overload, each) for each in recipes_of(overload)]
    return choices


def sources_for(name: str, has_kernel: bool) -> str:
    choices = _choices(forms.op_named(name), has_kernel)
    return ", or else ".join(dict.fromkeys(recipe.source for _, recipe in choices))


def _widened(value: Any) -> Any:
    if isinstance(value, list):
        return [_widened(each) for each in value]
    return value.float() if isinstance(value, Tensor) and value.dtype in NARROW else value


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


@dataclass
class Attempt:
    op: OpOverload
    written_for: OpOverload
    recipe: Recipe
    arguments: list[Any]
    models: list[Any] | None
    met_error: bool = False

    @property
    def needs_free_values(self) -> bool:
        return not self.recipe.takes_numbers

    def __call__(self) -> tuple[Any, ...] | None:
        """The op's results, or None if the recipe was given up."""
        pairs = zip(self.arguments, self.op._schema.arguments, strict=True)
        outs = forms.tensors_in([value for value, argument in pairs if argument.is_out])
        resizable = [(each, each.shape, each.stride()) for each in outs if each.numel() == 0]
        try:
            return self._run_as_called() if self.written_for._schema.is_mutable else self._run()
        except Exception as error:
            is_the_devices = str(error).startswith(("CUDA error", "CUDA out of memory"))
            if is_the_devices or not _C.may_give_up_recipe():
                raise
            for out, shape, strides in resizable:  # The next recipe's plan must resize it too.
                out.as_strided_(shape, strides)
            self.met_error = not isinstance(error, NotImplementedError)
            if self.op.name() not in refusals or NOT_COVERED not in str(error):
                refusals[self.op.name()] = f"{type(error).__name__}: {error}"
            return None

    def _run_as_called(self) -> tuple[Any, ...]:
        schema = self.op._schema
        pairs = zip(self.arguments, schema.arguments, strict=True)
        written = [value for value, argument in pairs if argument.is_write]
        require(not any(map(forms.repeats_elements, forms.tensors_in(written))))
        results = self.recipe.function(*self.arguments)
        return tuple(written) if results is None else _as_tuple(results)

    def _run(self) -> tuple[Any, ...]:
        inputs = self.arguments[: len(self.written_for._schema.arguments)]
        targets = self.arguments[len(inputs) :] or inputs[: self.op is not self.written_for]
        if self.models is None:
            results = _as_tuple(self.recipe.function(*inputs))
            self._prepare(targets, results, inputs)
        else:
            require(not self.recipe.only_converts or targets[0].dtype != self.models[0].dtype)
            self._prepare(targets, self.models, inputs)
            results = self._compute(self.models, inputs, targets)
        if targets:
            pairs = zip(targets, results, strict=True)
            return tuple(to if to is result else to.copy_(result) for to, result in pairs)
        taken = list(forms.tensors_in(inputs))
        settled = []
        for result, model in zip(results, self.models or results, strict=True):
            if isinstance(result, Tensor) and model is not None:
                if self.models is not None:
                    result = forms.settled(result, model, taken, self._device())
                elif any(forms.share_storage(result, each) for each in taken):
                    result = result.clone()
                taken.append(result)
            settled.append(None if model is None else result)
        return tuple(settled)

    def _device(self) -> torch.device:
        on_device = (each.device for each in forms.tensors_in(self.arguments) if not each.is_cpu)
        asked = (each for each in self.arguments if isinstance(each, torch.device))
        return next(on_device, None) or next(asked)

    def _is_elementwise(self) -> bool:
        tags = *self.op.tags, *self.written_for.tags
        return self.recipe.is_elementwise or torch.Tag.pointwise in tags

    def _prepare(self, targets: list[Tensor], models: Any, inputs: list[Any]) -> None:
        """Gives up wherever PyTorch might raise or warn, and resizes the empty `out` arguments."""
        is_in_place = len(inputs) == len(self.arguments)
        # A recipe with no model has run by now, and may have drawn or written running statistics.
        is_kept = not _C.may_give_up_recipe()
        for target, model in zip(targets, models, strict=False):
            casts = self._is_elementwise() or (is_kept and model.is_floating_point())
            casts = casts and torch.can_cast(model.dtype, target.dtype)
            require(casts or target.dtype == model.dtype, "this dtype of `out`")
            if target.shape != model.shape:
                is_read = any(
                    forms.share_storage(target, each) for each in forms.tensors_in(inputs)
                )
                may_resize = is_kept or (target.numel() == 0 and not is_read)
                require(may_resize and not is_in_place, "resizing `out`")
                target.resize_(model.shape).as_strided_(model.shape, model.stride())
            others = inputs[1:] if is_in_place else inputs
            require(forms.is_usual_target(target, others, self._is_elementwise()), "this overlap")

    def _compute(
        self, models: list[Any], inputs: list[Any], targets: list[Tensor]
    ) -> tuple[Any, ...]:
        if all(isinstance(model, Tensor) and model.numel() == 0 for model in models):
            return tuple(targets or (forms.new_like(model, self._device()) for model in models))
        given = _widened(inputs) if self.recipe.widens else inputs
        if not self.recipe.fills:
            return _as_tuple(self.recipe.function(*given))
        (model,) = models
        out = (
            targets[0]
            if targets and self._may_fill(targets[0], model, inputs)
            else forms.new_like(model, self._device())
        )
        self.recipe.function(*given, out=out)
        return (out,)

    @staticmethod
    def _may_fill(target: Tensor, model: Tensor, inputs: list[Any]) -> bool:
        return target.dtype == model.dtype and all(
            not forms.may_overlap(target, read) or forms.are_same_elements(target, read)
            for read in forms.tensors_in(inputs)
        )


def _suits(recipe: Recipe, op: OpOverload, arguments: list[Any]) -> bool:
    pairs = list(zip(arguments, op._schema.arguments, strict=True))
    inputs = list(forms.tensors_in([value for value, argument in pairs if not argument.is_out]))
    tensors = list(forms.tensors_in(arguments))
    floating = {each.dtype for each in inputs if each.is_floating_point()}
    return (
        all(each.dtype in recipe.dtypes for each in inputs[:1])
        and all(each.dtype in REAL or each.dtype in recipe.dtypes for each in tensors)
        and (recipe.mixes or len(floating) <= 1)
    )


def _is_indexed_by_mask(op: OpOverload, arguments: list[Any]) -> bool:
    indices = forms.tensors_in(arguments[1]) if op._schema.name == "aten::index" else ()
    return any(each.dtype in (torch.bool, torch.uint8) for each in indices)


def _refuses_to_cast(op: OpOverload, arguments: list[Any], model: Tensor) -> bool:
    """Some elementwise ops, such as `neg`, want `out` to have the result's dtype. The CPU's kernel
    says so for tensors without elements too."""
    pairs = zip(arguments, op._schema.arguments, strict=True)
    targets = [value for value, argument in pairs if argument.is_write]
    if torch.Tag.pointwise not in op.tags or all(each.dtype == model.dtype for each in targets):
        return False

    def emptied(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return torch.zeros([0] * min(value.dim(), 1), dtype=value.dtype)

    try:
        call(op, [emptied(each) for each in arguments])
    except (RuntimeError, TypeError) as error:
        return not isinstance(error, NotImplementedError)
    return False


def attempts_for(
    name: str,
    has_kernel: bool,
    arguments: list[Any],
    free_numbers: dict[int, Tensor],
    models_of: Callable[[str], list[Any]],
) -> list[Attempt] | None:
    """None if the arguments seem wrong, which is for the fallback to say."""
    if not _are_used:
        return None
    op = forms.op_named(name)
    refusals.pop(name, None)
    with_numbers = list(arguments)
    for place, number in free_numbers.items():
        number.value_in_this_call = arguments[place]  # type: ignore[attr-defined]
        with_numbers[place] = number
    attempts = []
    models = None
    for written_for, recipe in _choices(op, has_kernel):
        if not _suits(recipe, op, arguments):
            continue
        is_modelled = recipe.is_modelled and not written_for._schema.is_mutable
        if is_modelled and _is_indexed_by_mask(op, arguments):
            continue  # Its model would read the mask, and no plan would know that.
        try:
            if is_modelled and models is None:
                models = models_of(written_for.name())
        except NotImplementedError as error:
            refusals[name] = f"It has no meta function: {error}"
            continue
        except Exception as error:
            # A structured op's checks are the very ones that its CUDA kernel makes.
            if written_for.has_kernel_for_dispatch_key(_STRUCTURED):
                raise
            refusals[name] = f"Its meta function refused the call: {error}"
            return None
        if is_modelled and models and _refuses_to_cast(op, arguments, models[0]):
            return None
        given = with_numbers if recipe.takes_numbers else arguments
        attempts.append(Attempt(op, written_for, recipe, given, models if is_modelled else None))
    return attempts
