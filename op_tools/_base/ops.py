"""What the tools must know about a function: its name, and what can safely be done with it."""

import functools
import inspect
import itertools
import pkgutil
import re
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.overrides import get_overridable_functions, resolve_name

from op_tools._base.trees import Args, Kwargs, leaves


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# ATen's schemas describe most functions. These lists cover the rest, and what schemas leave out.
_CONVERSIONS = words(
    "bfloat16 bool byte cdouble cfloat char double float half int long short type_as to"
)
_VALUE_READS = words(
    "item tolist equal allclose is_nonzero __bool__ __complex__ __contains__ __float__ __index__ "
    "__int__"
)
_OPERATOR = re.compile(
    r"__([ri]?(add|sub|mul|matmul|div|truediv|floordiv|mod|pow|and|or|xor|lshift|rshift)"
    r"|eq|ne|lt|le|gt|ge|invert|reversed|getitem|setitem)__"
)
_OTHER_METHODS = words("lu new_tensor to_sparse_coo unique")
_BOOKKEEPING = words(
    "backward _backward requires_grad_ retain_grad record_stream rename_ set_data from_file save "
    "_has_compatible_shallow_copy_type _make_dual _unpack_dual"
)
_TRANSFERS = words(
    "cpu cuda pin_memory type_as as_tensor asarray tensor _pack_padded_sequence "
    "_pad_packed_sequence"
)
_UNINITIALIZED = re.compile(r"(new_|_)?empty.*|resize_.*")
_LAYOUT_BOUND = re.compile(r"as_strided.*|_reshape_alias.*")
_DTYPE_BOUND = words("nan_to_num nan_to_num_ nextafter nextafter_")
_ALSO_RANDOM = re.compile(
    r"dropout\dd|gumbel_softmax|fractional_max_pool.*|(pca|svd)_lowrank|lobpcg"
    r"|(kaiming|xavier|trunc)_\w+_|orthogonal_|sparse_"
)
# These draw only with dropout: the position of its probability, then that of the training flag.
_DROPOUT_POSITIONS = {
    "scaled_dot_product_attention": (4, None),
    "multi_head_attention_forward": (10, 13),
}
_RECURRENT = words("lstm gru rnn_tanh rnn_relu")
_COLLECTIVE = re.compile(r"torch\.distributed\.|_?c10d|symm_mem\.")


@dataclass(frozen=True, slots=True)
class Op:
    name: str
    word: str  # The name's last part, without an overload.
    is_ignored: bool = False  # It computes nothing, and no tool handles it.
    is_foreign: bool = False  # It is no op of PyTorch's, so it may do anything.
    is_repeatable: bool = True  # A run on copies of the arguments means the same.
    is_view: bool = False
    is_in_place: bool = False
    is_uninitialized: bool = False
    is_random: bool = False
    inplace_position: int | None = None  # Of its `inplace` argument.
    other_names: frozenset[str] = frozenset()  # As `torch.einsum` for `torch.functional.einsum`.

    @property
    def has_stages(self) -> bool:
        """Whether it may read what it has just written, by way of another argument."""
        return self.is_foreign or self.word.startswith(("_foreach_", "_fused_"))

    def fixes_dtype(self, args: Args, kwargs: Kwargs) -> bool:
        """Whether casting its arguments would change what the call means."""
        if not self.is_foreign and (self.word in _CONVERSIONS or self.word in _DTYPE_BOUND):
            return True
        return any(type(value) is torch.dtype for value in (*args, *kwargs.values()))

    def may_write(self, args: Args, kwargs: Kwargs) -> bool:
        if self.is_in_place or self.is_foreign or kwargs.get("out") is not None:
            return True
        position = self.inplace_position
        if position is None:
            return False
        return bool(args[position] if position < len(args) else kwargs.get("inplace"))

    def only_views(self, args: Args) -> bool:
        if self.word == "__getitem__" and not self.is_foreign:
            index = args[1] if isinstance(args[1], tuple) else args[1:]
            return all(i is None or i is ... or type(i) in (int, slice) for i in index)
        return self.is_view

    def chooses_device(self, args: Args, kwargs: Kwargs) -> bool:
        """Whether its results may belong elsewhere than its arguments and its `device` say."""
        if self.word == "to" and not self.is_foreign:
            rest = leaves((args[1:], kwargs))
            return not all(isinstance(x, (torch.dtype, bool, torch.memory_format)) for x in rest)
        return not self.is_foreign and self.word in _TRANSFERS

    def draws(self, args: Args, kwargs: Kwargs) -> bool:
        """Whether this call is known to use random numbers."""
        if not self.is_random:
            return isinstance(kwargs.get("generator"), torch.Generator)
        if self.word in _DROPOUT_POSITIONS:
            chance, flag = _DROPOUT_POSITIONS[self.word]
            is_training = args[flag] if flag and flag < len(args) else kwargs.get("training", True)
            return is_training and bool(
                args[chance] if chance < len(args) else kwargs.get("dropout_p")
            )
        if self.word in _RECURRENT:  # The one float is the dropout, and the flag follows it.
            return any(type(p) is float and p > 0 and on for p, on in itertools.pairwise(args))
        return True


def name_of(function: Callable[..., Any]) -> str:
    if name := resolve_name(function):
        return name
    module = getattr(function, "__module__", None) or type(function).__module__
    is_python = isinstance(function, types.FunctionType)
    name = getattr(function, "__qualname__" if is_python else "__name__", None)
    return f"{module}.{name or type(function).__name__}"


@functools.cache
def _overridable() -> frozenset[Callable[..., Any]]:
    return frozenset(f for group in get_overridable_functions().values() for f in group)


def _is_overridable(function: Callable[..., Any]) -> bool:
    """PyTorch's list leaves out a few that do go to modes, such as `hardswish`."""
    is_functional = function.__module__ == "torch.nn.functional"
    return function in _overridable() or (
        is_functional and "handle_torch_function" in function.__code__.co_names
    )


@functools.cache
def _other_names() -> dict[str, set[str]]:
    others: dict[str, set[str]] = {}
    for owner in ("torch", "torch.Tensor", "torch.nn.functional"):
        for attribute, member in inspect.getmembers(pkgutil.resolve_name(owner), inspect.isroutine):
            if callable(member) and (name := resolve_name(member)):
                others.setdefault(name, set()).add(f"{owner}.{attribute}")
    return others


def _overloads(
    function: Callable[..., Any], word: str, other_names: Iterable[str]
) -> list[OpOverload]:
    if isinstance(function, OpOverload):
        return [function]
    packet = function
    if not isinstance(function, OpOverloadPacket):
        # `torch.linalg.norm` is called `linalg_norm`, in Python as in ATen. `torch.spmm` is `mm`.
        others = sorted(name.rpartition(".")[2] for name in other_names)
        names = (getattr(function, "__name__", word), word, *others)
        known = [name for name in names if torch._C._jit_get_schemas_for_operator(f"aten::{name}")]
        if not known:
            return []
        packet = getattr(torch.ops.aten, known[0])
    if not isinstance(packet, OpOverloadPacket):
        return []
    overloads = [getattr(packet, name) for name in packet.overloads()]
    return [overload for overload in overloads if "Tensor" in str(overload._schema)]


def _computes(schema: torch.FunctionSchema) -> bool:
    return schema.is_mutable or any("Tensor" in str(result.type) for result in schema.returns)


def _returns_view(schema: torch.FunctionSchema) -> bool:
    alias = schema.returns[0].alias_info if schema.returns else None
    return alias is not None and not alias.is_write


@functools.lru_cache(maxsize=8192)
def op_of(function: Callable[..., Any]) -> Op:
    name = name_of(function)
    is_registered = isinstance(function, (OpOverload, OpOverloadPacket))
    word = name.split(".")[1 if is_registered else -1]
    if _COLLECTIVE.match(name):
        return Op(name, word, is_repeatable=False, is_in_place=True)
    if not (is_registered or name.startswith("torch.")):
        return Op(name, word, is_foreign=True)
    if word in ("__get__", "__set__", "__delete__") or word in _BOOKKEEPING:
        return Op(name, word, is_ignored=True)

    module, is_python = name.rpartition(".")[0], isinstance(function, types.FunctionType)
    is_method = module == "torch.Tensor"
    is_python_op = is_python and not is_method and _is_overridable(function)
    is_python_op |= is_python and module == "torch.nn.init" and word.endswith("_")
    is_python_op &= not word.lstrip("_").startswith("sym_")
    # A Python function that only shares its name with an op, such as `torch.load`, is not one.
    may_be_aten = is_method or is_python_op or is_registered or inspect.isbuiltin(function)
    other_names = frozenset(_other_names().get(name, ()))
    overloads = _overloads(function, word, other_names) if may_be_aten else []
    schemas = [overload._schema for overload in overloads]
    is_operator = is_method and bool(_OPERATOR.fullmatch(word))
    if not (
        is_python_op
        or is_operator
        or any(map(_computes, schemas))
        or (may_be_aten and word in _VALUE_READS | _TRANSFERS)
        or (is_method and word in _CONVERSIONS | _OTHER_METHODS)
    ):
        return Op(name, word, is_ignored=True)

    tags = {tag for overload in overloads for tag in overload.tags}
    is_uninitialized = bool(_UNINITIALIZED.fullmatch(word))
    is_layout_bound = torch.Tag.inplace_view in tags or bool(_LAYOUT_BOUND.fullmatch(word))
    if is_operator:
        is_in_place = word == "__setitem__" or (word.startswith("__i") and word != "__invert__")
    else:
        is_in_place = word.endswith("_") and not word.endswith("__")
        is_in_place |= is_registered and any(schema.is_mutable for schema in schemas)
    parameters = list(inspect.signature(function).parameters) if is_python_op else []
    return Op(
        name,
        word,
        inplace_position=parameters.index("inplace") if "inplace" in parameters else None,
        other_names=other_names,
        is_repeatable=not (is_uninitialized or is_layout_bound),
        is_view=word not in _CONVERSIONS | _TRANSFERS and any(map(_returns_view, schemas)),
        is_in_place=is_in_place,
        is_uninitialized=is_uninitialized,
        is_random=torch.Tag.nondeterministic_seeded in tags
        or word in _DROPOUT_POSITIONS
        or bool(_ALSO_RANDOM.fullmatch(word)),
    )
