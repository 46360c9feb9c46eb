"""The tools' environment variables, their defaults, and which of them outranks which."""

import itertools
import os
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple, get_type_hints

import torch

from op_tools._base import parsers
from op_tools._base.op_lists import OpList, op_list
from op_tools._base.parsers import CastMap, Tolerance

_STEMS = (
    "OP_CAPTURE",
    "OP_AUTOCOMPARE",
    "OP_DTYPE_CAST",
    "OP_FALLBACK",
    "OP_OBSERVE",
    "OP_OVERFLOW_CHECK",
    "OP_TIME_MEASURE",
)
_IN_DOUBLE = (
    "LINEAR",
    "EMBEDDING",
    "NORMALIZE",
    "NORM",
    "CROSS_ENTROPY",
    "MUL",
    "MATMUL",
    "STD",
    "EXP",
)
_CASTS, _TOLERANCE = "OP_DTYPE_CAST_DICT", "AUTOCOMPARE_ERROR_TOLERANCE"
_TO_DOUBLE = ",".join(f"torch.{t}->torch.float64" for t in ("float16", "bfloat16", "float32"))


class Options(NamedTuple):
    """What a tool's constructor may override, each with its variable, default and parser."""

    output_dir: Annotated[str, "OP_TOOLS_OUTPUT_DIR", "op_tools_results", os.path.expanduser]
    quiet: Annotated[bool, "OP_TOOLS_QUIET", "0", parsers.boolean]
    stop_on_finding: Annotated[bool, "OP_TOOLS_STOP_ON_FINDING", "0", parsers.boolean]
    include_cpu: Annotated[bool, "OP_TOOLS_INCLUDE_CPU", "0", parsers.boolean]
    steps: Annotated[range | None, "OP_TOOLS_STEPS", "", parsers.steps]
    print_stack: Annotated[bool, "OP_TOOLS_PRINT_STACK", "0", parsers.boolean]
    cache_size: Annotated[int, "OP_TOOLS_MAX_CACHE_SIZE", "1000", parsers.count]
    max_capture_bytes: Annotated[int, "OP_CAPTURE_MAX_BYTES", "8GiB", parsers.size]
    max_capture_calls: Annotated[int | None, "OP_CAPTURE_MAX_CALLS", "", parsers.count]


_OPTIONS = {
    field: hint.__metadata__ for field, hint in get_type_hints(Options, include_extras=True).items()
}

# A test keeps scripts/ditorch_config.sh equal to this.
DEFAULTS = {
    **{f"{stem}_LIST": ".*" for stem in _STEMS},
    **{f"{stem}_DISABLE_LIST": "" for stem in _STEMS},
    "OP_AUTOCOMPARE_DISABLE_LIST": "torch.rand,torch.randn,torch_mlu.*,torch_npu.*",
    _CASTS: "torch.float16->torch.float32,torch.bfloat16->torch.float32",
    **{f"{op}_{_CASTS}": _TO_DOUBLE for op in _IN_DOUBLE},
    _TOLERANCE: "1e-3,1e-3",
    f"{_TOLERANCE}_FLOAT16": "1e-4,1e-4",
    f"{_TOLERANCE}_BFLOAT16": "1e-3,1e-3",
    f"{_TOLERANCE}_FLOAT32": "1e-5,1e-5",
    f"{_TOLERANCE}_FLOAT64": "1e-8,1e-8",
    f"LINEAR_{_TOLERANCE}_BFLOAT16": "1e-2,1e-2",
    **{name: default for name, default, _ in _OPTIONS.values()},
}
_PARSERS = {name: parser for name, _, parser in _OPTIONS.values()}
_PER_OP = re.compile(rf"(?:\w+_)?{_CASTS}|((?:\w+_)?{_TOLERANCE})(?:_(\w+))?")


def _parser(name: str) -> Callable[[str], Any]:
    if name.endswith("_LIST"):
        return op_list
    if name.endswith(_CASTS):
        return parsers.cast_map
    return _PARSERS.get(name, parsers.tolerance)


def _parse(name: str, text: str, shown_as: str) -> Any:
    """None where an empty value means unset. An empty list or map is a value."""
    if not parsers.trim(text) and not name.endswith(("_LIST", _CASTS)):
        return None
    try:
        return _parser(name)(parsers.trim(text))
    except ValueError as error:
        raise ValueError(f"{shown_as}={text!r} is not valid. {error}.") from None


def _dtype_word(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.").upper()


def _usual_spelling(name: str) -> str:
    """Gives `ADD_..._TOLERANCE_FLOAT16` for `add_..._TOLERANCE_half`."""
    match = _PER_OP.fullmatch(name)
    if not match or not match[2]:
        return name.upper()
    try:
        dtype = parsers.dtype(match[2])
    except ValueError as error:
        raise ValueError(f"{name} is not a valid name: {error}.") from None
    if not (dtype.is_floating_point or dtype.is_complex):
        raise ValueError(f"{name} is not a valid name: {dtype} is always compared exactly.")
    return f"{match[1].upper()}_{_dtype_word(dtype)}"


class _Value(NamedTuple):
    parsed: Any
    text: str


_BUILT_IN = {name: _Value(_parse(name, text, name), text) for name, text in DEFAULTS.items()}


def parse_option(field: str, value: object) -> Any:
    """A constructor's keyword, which takes what its variable takes."""
    if field not in _OPTIONS:
        raise TypeError(f"There is no option {field!r}. The options are {', '.join(_OPTIONS)}.")
    if isinstance(value, os.PathLike):
        return os.path.expanduser(value)
    return None if value is None else _parse(_OPTIONS[field][0], str(value), field)


class Settings:
    """One state of the variables, all checked. `on_use` hears of each value that is looked up."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = variables
        self._users: dict[str, _Value] = {}
        spellings: dict[str, str] = {}
        for spelling, text in variables.items():
            name = _usual_spelling(spelling)
            parsed = _parse(name, text, spelling)
            if parsed is not None and (name not in _BUILT_IN or parsed != _BUILT_IN[name].parsed):
                other = spellings.setdefault(name, spelling)
                if self._users.setdefault(name, _Value(parsed, text)).parsed != parsed:
                    raise ValueError(
                        f"{other} and {spelling} are one setting, and differ. Keep one."
                    )
        self.options = Options(**{f: self._first([name]) for f, (name, *_) in _OPTIONS.items()})

    def op_list(self, name: str, on_use: Callable[[str], None] | None = None) -> OpList:
        return self._first([name], on_use)

    def cast_map(self, op_words: list[str], on_use: Callable[[str], None] | None = None) -> CastMap:
        """A map that the user has emptied stands for the general one."""
        own = (f"{word.upper()}_{_CASTS}" for word in op_words)
        names = itertools.takewhile(lambda n: n not in self._users or self._users[n].parsed, own)
        return self._first([*names, _CASTS], on_use)

    def has_cast_map(self, op_words: list[str]) -> bool:
        """Whether `cast_map` gives a map of the user's."""
        used = self.cast_map(op_words)
        return any(value.parsed is used for value in self._users.values())

    def tolerance(
        self, op_word: str, dtype: torch.dtype, on_use: Callable[[str], None] | None = None
    ) -> Tolerance:
        typed = f"{_TOLERANCE}_{_dtype_word(dtype)}"
        names = [f"{op_word}_{typed}", f"{op_word}_{_TOLERANCE}", typed, _TOLERANCE]
        return self._first(names, on_use)

    def _first(self, names: list[str], on_use: Callable[[str], None] | None = None) -> Any:
        """Any value of the user's outranks any built-in one. After that, the order decides."""
        name, value = next(
            (name, values[name])
            for values in (self._users, _BUILT_IN)
            for name in names
            if name in values
        )
        if on_use:
            on_use(f"option: {name}={value.text}")
        return value.parsed


# The environment as bytes. Comparing all of it costs less than two look-ups in `os.environ`.
_environment: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]
_latest: tuple[dict[bytes, bytes] | None, Settings] = (None, Settings({}))


def renew_settings() -> None:
    """Has every tool drop what it has worked out from them."""
    global _latest
    _latest = None, Settings({})


def current_settings() -> Settings:
    """The same object for as long as none of the variables changes."""
    global _latest
    seen, settings = _latest
    if seen != _environment:
        seen = _environment.copy()
        decoded = {os.fsdecode(name): os.fsdecode(text) for name, text in seen.items()}
        ours = {n: text for n, text in decoded.items() if n in DEFAULTS or _PER_OP.fullmatch(n)}
        if ours != settings.variables:
            settings = Settings(ours)
        _latest = seen, settings
    return settings
