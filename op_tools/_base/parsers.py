"""Parsers for the text of settings. Each raises ValueError with what it takes."""

import math
import re
from decimal import Decimal
from typing import NamedTuple

import torch

CastMap = dict[torch.dtype, torch.dtype]

_WRAPPING = "\ufeff \t\r\n\"'"
_TRUE, _FALSE = ("true", "on", "yes", "y"), ("false", "off", "no", "n")
_SHORT_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
_CASTABLE = re.compile(r"torch\.(bool|b?float(?!4)|b?complex|u?int(8|16|32|64))")
# A comma inside brackets belongs to the regex, as in `x{1,2}`.
_ITEM = re.compile(r"(?:\\.|\{\d*,\d*\}|\[[^\[\]\n]*\]|[^,;\uff0c\n])+")


class Tolerance(NamedTuple):
    atol: float
    rtol: float


def trim(text: str) -> str:
    return text.strip(_WRAPPING)


def items(text: str) -> list[str]:
    return [item for item in map(trim, _ITEM.findall(text)) if item]


def dtype(text: str) -> torch.dtype:
    name = trim(text).lower().removeprefix("torch.")
    found = vars(torch).get(_SHORT_DTYPES.get(name, name))
    if not isinstance(found, torch.dtype):
        raise ValueError(f"{trim(text)!r} is not a dtype, such as torch.float16")
    return found


def cast_map(text: str) -> CastMap:
    casts: CastMap = {}
    for item in items(text):
        sides = item.split("->")
        if len(sides) != 2:
            raise ValueError("It takes pairs of dtypes, such as torch.float16->torch.float32")
        source, target = map(dtype, sides)
        if target != source and not _CASTABLE.match(str(target)):
            raise ValueError(f"PyTorch cannot cast a tensor to {target}. Choose another dtype")
        if casts.setdefault(source, target) != target:
            raise ValueError(f"It casts {source} to both {casts[source]} and {target}. Keep one")
    return casts


def tolerance(text: str) -> Tolerance:
    try:
        numbers = [float(item) for item in items(text)]
    except ValueError:
        numbers = []
    if len(numbers) != 2 or not all(0 <= number < math.inf for number in numbers):
        raise ValueError("It takes atol,rtol: two numbers of 0 or more, such as 1e-3,1e-3")
    return Tolerance(*numbers)


def boolean(text: str) -> bool:
    word = text.lower()
    if word in _TRUE + _FALSE:
        return word in _TRUE
    if not re.fullmatch(r"[-+]?\d+", word):
        raise ValueError("It takes 1 or 0, true or false, on or off, yes or no")
    return int(word) > 0


def count(text: str) -> int:
    if not text.isdecimal():
        raise ValueError("It takes a whole number of 0 or more")
    return int(text)


def size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(ib|b|)|b|)", text.lower())
    if not match:
        raise ValueError("It takes a size, such as 500MiB or 2GB")
    number, prefix, unit = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return int(Decimal(number) * (1000 if unit == "b" else 1024) ** power)


def steps(text: str) -> range:
    match = re.fullmatch(r"(?:(\d+)\s*-\s*)?(\d+)", text)
    if not match or not 1 <= int(match[1] or 1) <= int(match[2]):
        raise ValueError("It takes the number of steps, such as 3, or a range from 1 up, as 10-12")
    return range(int(match[1] or 1), int(match[2]) + 1)
