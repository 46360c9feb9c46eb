"""NVIDIA's libdevice, and single instructions of PTX. Floats are computed in float64."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torch_dipu._triton.numbers import Array

_Function = Callable[..., Any]


def _from_torch(function: _Function) -> _Function:
    return lambda *arrays: function(*map(torch.from_numpy, arrays)).numpy()


def _for_each(function: _Function) -> _Function:
    """For functions of Python's integers. The second argument is the width in bits."""

    def apply(values: Array) -> Array:
        bits = values.view(f"u{values.itemsize}")
        results = [function(each, 8 * values.itemsize) for each in bits.ravel().tolist()]
        return np.array(results, np.uint64).reshape(values.shape)

    return apply


def _round_half_away(x: Array) -> Any:
    return np.where(np.abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), np.rint(x))


def _norm(*sides: Array) -> Any:
    return functools.reduce(np.hypot, sides)


def _sinpi(x: Array) -> Any:
    return np.sin(np.pi * (x - np.rint(x))) * (1 - 2 * np.mod(np.rint(x), 2))


def _gamma(x: Array) -> Any:
    sign = np.where(x < 0, np.sign(_sinpi(x)), np.copysign(1, x))
    return sign * np.exp(_from_torch(torch.lgamma)(x))


def _logb(x: Array) -> Any:
    return np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log2(np.abs(x)))


def _high_product(x: Array, y: Array) -> Any:
    return ((x.astype(object) * y.astype(object)) >> (8 * x.itemsize)).astype(x.dtype)


def _byte_perm(low: Array, high: Array, selector: Array) -> Any:
    source = high.view(np.uint32).astype(np.uint64) << 32 | low.view(np.uint32)
    chosen = [(selector >> 4 * place & 7).astype(np.uint64) for place in range(4)]
    return sum((source >> 8 * each & 0xFF) << 8 * place for place, each in enumerate(chosen))


_NUMPYS = (
    "abs cbrt ceil copysign cos cosh exp exp2 expm1 fabs floor fmod hypot isinf isnan ldexp log "
    "log10 log1p log2 rint signbit sin sinh sqrt tan tanh trunc"
)
_INVERSES = "cos cosh sin sinh tan tan2 tanh"
_TORCHS = {
    **{name: name for name in ("erf", "erfc", "erfcx", "erfinv")},
    **{name: f"bessel_{name}" for name in ("j0", "j1", "y0", "y1")},
    "cyl_bessel_i0": "i0",
    "cyl_bessel_i1": "i1",
    "lgamma": "gammaln",
    "normcdf": "ndtr",
    "normcdfinv": "ndtri",
}
_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}

_FUNCTIONS: dict[str, _Function] = {
    **{name: getattr(np, name) for name in _NUMPYS.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in _INVERSES.split()},
    **{name: _from_torch(getattr(torch.special, own)) for name, own in _TORCHS.items()},
    **_ARITHMETIC,
    **dict.fromkeys(["pow", "powi"], np.power),
    **dict.fromkeys(["finite", "isfinite"], np.isfinite),
    **dict.fromkeys(["nearbyint", "llrint"], np.rint),
    **dict.fromkeys(["round", "llround"], _round_half_away),
    **dict.fromkeys(["norm3d", "norm4d"], _norm),
    **dict.fromkeys(["rhypot", "rnorm3d", "rnorm4d"], lambda *sides: 1 / _norm(*sides)),
    **dict.fromkeys(["logb", "ilogb"], _logb),
    **dict.fromkeys(["mulhi", "umulhi", "mul64hi", "umul64hi"], _high_product),
    **dict.fromkeys(["hadd", "uhadd"], lambda x, y: (x.astype(np.int64) + y) >> 1),
    **dict.fromkeys(["rhadd", "urhadd"], lambda x, y: (x.astype(np.int64) + y + 1) >> 1),
    **dict.fromkeys(["sad", "usad"], lambda x, y, z: np.abs(x.astype(np.int64) - y) + z),
    **dict.fromkeys(["mul24", "umul24"], lambda x, y: (x << 8 >> 8) * (y << 8 >> 8)),
    "brev": _for_each(lambda x, width: int(f"{x:0{width}b}"[::-1], 2)),
    "byte_perm": _byte_perm,
    "clz": _for_each(lambda x, width: width - x.bit_length()),
    "cospi": lambda x: _sinpi(np.mod(x, 2) + 0.5),
    "erfcinv": lambda x: -_from_torch(torch.special.ndtri)(x / 2) / math.sqrt(2),
    "exp10": lambda x: np.power(10.0, x),
    "fdim": lambda x, y: np.maximum(x - y, 0),
    "fdivide": np.divide,
    "ffs": _for_each(lambda x, width: (x & -x).bit_length()),
    "fma": lambda x, y, z: x * y + z,
    "llabs": np.abs,
    "popc": _for_each(lambda x, width: x.bit_count()),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "rcp": np.reciprocal,
    "remainder": lambda x, y: np.where(np.isinf(y), np.fmod(x, y), x - np.rint(x / y) * y),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "scalbn": np.ldexp,
    "sinpi": _sinpi,
    "tgamma": _gamma,
}
_TO_INTEGER = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}
_INSTRUCTION = re.compile(
    r"\s*(\w+)\.(?:approx|full|rn)(?:\.ftz)?\.(?:f32|f16|bf16)((?:[\s,]*\$\d)+);?\s*"
)


def unsupported(what: str) -> NotImplementedError:
    return NotImplementedError(f"{what} cannot be interpreted. Write it in Triton's language.")


def _widened(arguments: list[Array]) -> list[Array]:
    return [each.astype(np.float64) if each.dtype.kind == "f" else each for each in arguments]


def _directed(exact: Array, rounding: str) -> Array:
    """Rounds float64 to float32: toward zero, down or up."""
    nearest = exact.astype(np.float32)
    goal = np.float32({"rz": 0, "rd": -np.inf, "ru": np.inf}[rounding])
    is_past = np.abs(nearest) > np.abs(exact) if rounding == "rz" else (exact - nearest) * goal > 0
    return np.where(is_past, np.nextafter(nearest, goal), nearest)


def call(symbol: str, arguments: list[Array], result: np.dtype[Any]) -> Array:
    """Symbols are such as `__nv_tanhf`, `__nv_fast_expf` and `__nv_fadd_rn`."""
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    name, rounding = (name[:-3], name[-2:]) if re.search("_r[nzdu]$", name) else (name, "rn")
    if "_as_" in name:
        return arguments[0].view(result)
    if name.startswith("nextafter"):
        return np.asarray(np.nextafter(*arguments))
    function: _Function | None
    if re.fullmatch(r"[a-z]+2u?(int|ll)", name):
        function, rounding = _TO_INTEGER[rounding], "rn"
    elif re.fullmatch(r"[a-z]+2(float|double)", name):
        function = np.float64
    else:
        # A letter or two, before or after the name, gives the type.
        forms = [name, re.sub("(f|d|ll)$", "", name), re.sub("^[fd]", "", name)]
        function = next((_FUNCTIONS[form] for form in forms if form in _FUNCTIONS), None)
    if function is None or (rounding != "rn" and result != np.float32):
        raise unsupported(f"libdevice's {symbol}")
    values = np.asarray(function(*_widened(arguments)))
    return values if rounding == "rn" else _directed(values, rounding)


def execute(assembly: str, arguments: list[Array]) -> Array:
    """One instruction on floats, such as `tanh.approx.f32 $0, $1;`."""
    found = _INSTRUCTION.fullmatch(assembly)
    function = found and _FUNCTIONS.get({"ex2": "exp2", "lg2": "log2"}.get(found[1], found[1]))
    if not found or not function or any(each.dtype.kind != "f" for each in arguments):
        raise unsupported(f"The inline assembly {assembly.strip()!r}")
    operands = [arguments[int(number) - 1] for number in re.findall(r"\d", found[2])[1:]]
    return np.asarray(function(*_widened(operands)))
