"""ditorch's helpers for arguments, op names, options and comparisons."""

import cmath
import contextlib
import gc
import itertools
import math
import os
import pkgutil
import traceback
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Any

import torch
from torch import Tensor

from op_tools._base import parsers
from op_tools._base.devices import CPU, as_device
from op_tools._base.location import is_users
from op_tools._base.op_lists import op_list
from op_tools._base.ops import Op, op_of
from op_tools._base.printing import say, say_once
from op_tools._base.settings import current_settings
from op_tools._base.tensors import plain_values

__all__ = [
    "compare_result",
    "compute_tensor_features",
    "current_location",
    "garbage_collect",
    "get_dtype_cast_dict_form_str",
    "get_error_tolerance",
    "get_function_from_string",
    "get_option",
    "is_cpu_op",
    "is_dtype_cast_op",
    "is_inf_or_nan",
    "is_inplace_op",
    "is_opname_match",
    "is_random_number_gen_op",
    "is_view_op",
    "set_option_if_empty",
    "tensor_allclose",
    "tensor_cos_similarity",
    "tensor_max_diff",
    "to_device",
    "transform_contrainer",
    "traverse_container",
]


def traverse_container(container: Any) -> Iterator[Any]:
    """The leaves of a nest of containers. A dict gives its keys too, each before its value."""
    items = None
    if isinstance(container, dict):
        items = list(container.items())
    elif isinstance(container, Sized) and not isinstance(container, str | bytes | Tensor):
        with contextlib.suppress(TypeError):  # An array with no dimensions has no items.
            items = list(container)  # type: ignore[call-overload]
    if items is None:
        yield container
    for item in items or ():
        yield from traverse_container(item)


def transform_contrainer(obj: Any, func: Callable[[Any], Any]) -> Any:
    """Applies `func` to each leaf and key. Named tuples become plain ones."""
    if isinstance(obj, dict):
        return dict(transform_contrainer(list(obj.items()), func))
    for kind in (tuple, list, set):
        if isinstance(obj, kind):
            return kind(transform_contrainer(item, func) for item in obj)
    return func(obj)


def is_cpu_op(*args: Any, **kwargs: Any) -> tuple[bool, torch.device]:
    """Whether no argument is on another device or names one, and the first such device."""
    named = [] if kwargs.get("device") is None else [torch.device(kwargs["device"])]
    for value in traverse_container((args, named, list(kwargs.values()))):
        device = value.device if isinstance(value, Tensor) else as_device(value)
        if device and device.type != "cpu":
            return False, device
    return True, CPU


def to_device(
    device: torch.device | str,
    obj: Any,
    detach: bool = False,
    dtype_cast_dict: Mapping[torch.dtype, torch.dtype] | None = None,
) -> Any:
    """Moves and casts the tensors in a nest, and puts `device` in place of those that it names."""

    def moved(value: Any) -> Any:
        if isinstance(value, Tensor):
            result = value.to(device, (dtype_cast_dict or {}).get(value.dtype, value.dtype))
            return result.detach().requires_grad_(result.requires_grad) if detach else result
        if as_device(value):
            return str(device) if isinstance(value, str) else torch.device(device)
        return value

    return transform_contrainer(obj, moved)


def is_inf_or_nan(x: Any) -> Any:
    """A bool for a tensor or a number, and a like nest of them for a nest."""

    def is_bad(value: Any) -> bool:
        if isinstance(value, Tensor):
            return not _wide(value).isfinite().all()
        return isinstance(value, float | complex) and not cmath.isfinite(value)

    return transform_contrainer(x, is_bad)


def compute_tensor_features(arg: Tensor) -> dict[str, float]:
    """`inf_or_nan`, `min`, `max`, `mean`, `std` and `norm`."""
    values = _wide(arg).abs() if arg.is_complex() else _wide(arg)
    features: dict[str, float] = {"inf_or_nan": is_inf_or_nan(values)}
    for name in ("min", "max", "mean", "std", "norm"):
        is_defined = values.numel() > (name == "std")
        features[name] = getattr(values, name)().item() if is_defined else math.nan
    return features


def get_function_from_string(func_str: str) -> Any:
    """What a dotted name, such as `torch.Tensor.add`, refers to."""
    return pkgutil.resolve_name("".join(func_str.split()))


def get_dtype_cast_dict_form_str(config: str | None) -> dict[torch.dtype, torch.dtype]:
    """Reads a map such as `torch.float16->torch.float32`."""
    return parsers.cast_map(config or "")


def _op_named(name: str) -> Op:
    """Only PyTorch's names are looked up, since that may import a module."""
    if name.startswith("torch."):
        with contextlib.suppress(AttributeError, ImportError, TypeError, ValueError):
            if callable(function := get_function_from_string(name)):
                return op_of(function)
    return Op(name, name.rpartition(".")[2], is_ignored=True)


def is_opname_match(name: str | None, op_pattern: str | None = None) -> bool:
    """Whether an item of a list, such as `OP_CAPTURE_LIST` holds, is or covers the name."""
    if name is None:
        return False
    return op_pattern is None or op_list(op_pattern).matches(Op(name, name.rpartition(".")[2]))


def is_inplace_op(name: str, /, *args: Any, **kwargs: Any) -> bool:
    """Whether the call writes to one of its positional arguments."""
    out = kwargs.pop("out", None)
    is_also_out = out is not None and any(out is value for value in args)
    return is_also_out or bool(kwargs.get("inplace")) or _op_named(name).may_write(args, kwargs)


def is_view_op(name: str) -> bool:
    is_property = name.removeprefix("torch.Tensor.") in ("T", "H", "mT", "mH", "real", "imag")
    return is_property or _op_named(name).is_view


def is_random_number_gen_op(name: str) -> bool:
    return _op_named(name).is_random


def is_dtype_cast_op(name: str, /, *args: Any, **kwargs: Any) -> bool:
    """Whether the call names a dtype, or is a method such as `half`."""
    method = name.removeprefix("torch.Tensor.")
    is_conversion = isinstance(vars(torch).get(method), torch.dtype) or method in ("byte", "char")
    return is_conversion or any(isinstance(v, torch.dtype) for v in (*args, *kwargs.values()))


def get_option(option_name: str, default_value: Any = None) -> Any:
    """An environment variable, whose value is printed the first time."""
    value = os.environ.get(option_name, default_value)
    if value is not None:
        say_once(f"option: {option_name}={value}")
    return value


def set_option_if_empty(option_name: str, value: object) -> None:
    os.environ.setdefault(option_name, str(value))


def garbage_collect() -> None:
    """For a program that has turned Python's collector off. It runs at every hundredth call."""
    if not gc.isenabled() and next(_calls_without_collector) % 100 == 0:
        gc.collect()


_calls_without_collector = itertools.count(1)


def current_location(
    name: str | None = None, stack_depth: int = -1, print_stack: bool = False
) -> str:
    """`file:line function: source` of the user's nearest frame, from `stack_depth` outwards.

    That is an index into the stack, whose last frame is this function's. `name` is not used.
    """
    stack = traceback.extract_stack()
    if print_stack or current_settings().options.print_stack:
        say("".join(traceback.format_list(stack[:-1])).rstrip())
    outer = stack[: stack_depth + 1 or None] or stack[:1]
    frame = next((frame for frame in reversed(outer) if is_users(frame.filename)), outer[0])
    return f"{frame.filename}:{frame.lineno} {frame.name}: {frame.line}"


def get_error_tolerance(dtype: torch.dtype, op_name: str) -> tuple[float, float]:
    """Autocompare's `atol` and `rtol` for this op and dtype."""
    return current_settings().tolerance(op_name.rpartition(".")[2].upper(), dtype)


def _wide(tensor: Tensor) -> Tensor:
    """On the CPU, in a dtype that can be subtracted and divided."""
    values = plain_values(tensor)
    if values.is_complex():
        return values.to(torch.complex64) if values.dtype == torch.complex32 else values
    is_short = values.is_floating_point() and values.dtype != torch.float64
    return values.float() if is_short else values.double()


def tensor_max_diff(a: Tensor, b: Tensor) -> tuple[float, float]:
    """The largest absolute difference, and the largest one relative to `a`."""
    first, second = _wide(a), _wide(b)
    if not first.numel():
        return 0.0, 0.0
    errors = (first - second).abs()
    return errors.max().item(), (errors / (first.abs() + 1e-6)).max().item()


def tensor_cos_similarity(a: Tensor, b: Tensor) -> float:
    pair = [torch.view_as_real(t) if t.is_complex() else t for t in map(_wide, (a, b))]
    return torch.cosine_similarity(pair[0].double().flatten(), pair[1].double().flatten(), 0).item()


def tensor_allclose(a: Tensor, b: Tensor, atol: float = 1e-3, rtol: float = 1e-3) -> bool:
    """NaNs are equal. Tensors of different dtypes, or of shapes that do not broadcast, are not."""
    try:
        return a.dtype == b.dtype and torch.allclose(_wide(a), _wide(b), rtol, atol, equal_nan=True)
    except RuntimeError:
        return False


def _verdict(
    allclose: bool,
    differences: tuple[float, float] | None = None,
    tolerance: tuple[float, float] = (0.0, 0.0),
    error_info: str = "",
    cosine: float | None = None,
) -> dict[str, Any]:
    absolute, relative = differences or ((0.0, 0.0) if allclose else (math.nan, math.nan))
    return {
        "allclose": allclose,
        "cosine_similarity": (1.0 if allclose else -1.0) if cosine is None else cosine,
        "max_abs_diff": absolute,
        "max_relative_diff": relative,
        "atol": tolerance[0],
        "rtol": tolerance[1],
        "error_info": error_info,
    }


def _compare_leaves(name: str, a: Any, b: Any) -> dict[str, Any]:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        if a.shape != b.shape:
            return _verdict(False, error_info=f"Inconsistent shape: {a.shape} {b.shape}")
        note = "" if a.dtype == b.dtype else f"Inconsistent dtypes: {a.dtype} {b.dtype}"
        a, b = plain_values(a), plain_values(b)
        b, tolerance = b.to(a.dtype), get_error_tolerance(a.dtype, name)
        if a.is_floating_point() or a.is_complex():
            allclose = tensor_allclose(a, b, *tolerance)
        else:
            allclose, tolerance = torch.equal(a, b), (0.0, 0.0)
        cosine = tensor_cos_similarity(a, b) if a.numel() else None
        return _verdict(allclose, tensor_max_diff(a, b), tolerance, note, cosine)
    if type(a) is not type(b):
        return _verdict(False, error_info=f"Inconsistent types: {type(a)} {type(b)}")
    allclose, differences, tolerance = bool(a == b or (a != a and b != b)), None, (0.0, 0.0)
    if not allclose and isinstance(a, int | float) and not isinstance(a, bool):
        differences = abs(a - b), abs(a - b) / (abs(b) + 1e-6)
        if isinstance(a, float):
            tolerance = 1e-6, 1e-6
            allclose = math.isfinite(b) and abs(a - b) <= 1e-6 + 1e-6 * abs(b)
    return _verdict(allclose, differences, tolerance, "" if allclose else f" value: {a} {b} ")


def compare_result(name: str, a: Any, b: Any, ignore_index: int | None = None) -> dict[str, Any]:
    """Compares two nests leaf by leaf, with `b` as the reference, by the tolerances of op `name`.

    It gives the worst of each figure, and in `result_list` a row of text for each leaf.
    """
    ours, theirs = list(traverse_container(a)), list(traverse_container(b))
    rows = {}
    if len(ours) == len(theirs):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            if index != ignore_index:
                rows[f"{name}[{index}]" if len(ours) > 1 else name] = _compare_leaves(name, *pair)
        verdicts = list(rows.values()) or [_verdict(True)]
    else:
        why = f"Inconsistent output length: {len(ours)} {len(theirs)}"
        verdicts = [_verdict(False, error_info=why)]

    def worst(key: str, choose: Callable[[list[float]], float] = max) -> float:
        figures = [verdict[key] for verdict in verdicts]
        return math.nan if any(map(math.isnan, figures)) else choose(figures)

    return {
        "name": name,
        "allclose": all(verdict["allclose"] for verdict in verdicts),
        "cos_similarity": worst("cosine_similarity", min),
        **{key: worst(key) for key in ("max_abs_diff", "max_relative_diff", "atol", "rtol")},
        "error_info": "".join(verdict["error_info"] for verdict in verdicts),
        "result_list": [
            {"name": label.ljust(30)}
            | {k: v if isinstance(v, bool | str) else f"{v:.9f}" for k, v in verdict.items()}
            for label, verdict in rows.items()
        ],
    }
