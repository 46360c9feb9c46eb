"""How an op's functional, in-place and `out=` overloads belong together."""

import functools

import torch
from torch._ops import OpOverload

from torch_dipu._conform.events import VerdictError

_SCHEMA_RULE = "A kernel is listed under its op's whole schema, as PyTorch prints it."


def find_op(name: str) -> OpOverload | None:
    """As in "aten::add.Tensor"."""
    namespace, _, rest = name.partition("::")
    base, _, overload = rest.partition(".")
    packet = getattr(getattr(torch.ops, namespace), base, None)
    return getattr(packet, overload or "default", None)


def op_listed_as(schema: str) -> OpOverload:
    """The schema of another release breaks no rule, but one that no release could have does."""
    name = schema.partition("(")[0].strip()
    op = find_op(name if "::" in name else f"aten::{name}")
    if op is None:
        raise VerdictError("untested", "this PyTorch has no such op, so the kernel is not used")
    try:
        written = str(torch._C.parse_schema(schema))
    except RuntimeError:
        written = ""
    if "::" not in written.partition("(")[0]:
        raise VerdictError("differs", f"it has `{schema}`, not `{op._schema}`", "", _SCHEMA_RULE)
    if written != str(op._schema):
        raise VerdictError("untested", f"it is not used, since this PyTorch has {op._schema}")
    return op


def stem_of(name: str) -> str:
    """Gives "aten::add" for "aten::add_.Tensor"."""
    base = name.partition(".")[0]
    return base if base.endswith("__") else base.removesuffix("_")


def out_names(op: OpOverload) -> list[str]:
    return [argument.name for argument in op._schema.arguments if argument.is_out]


def _inputs_of(op: OpOverload) -> list[tuple[str, str]]:
    return [(each.name, str(each.type)) for each in op._schema.arguments if not each.is_out]


@functools.cache
def forms_of(op: OpOverload) -> list[OpOverload]:
    """The op itself, then the others that take the same inputs."""
    stem = stem_of(op.name())
    schemas = [
        each for name in (stem, f"{stem}_") for each in torch._C._jit_get_schemas_for_operator(name)
    ]
    others = [find_op(f"{schema.name}.{schema.overload_name}") for schema in schemas]
    alike = [each for each in others if each and _inputs_of(each) == _inputs_of(op)]
    return [op, *(each for each in alike if each is not op)]


@functools.cache
def numbers_for_tensors(op: OpOverload, other: OpOverload) -> list[int] | None:
    """Where `op` takes a number and `other` a tensor, if the overloads differ in nothing else."""
    ours, theirs = _inputs_of(op), _inputs_of(other)
    if stem_of(op.name()) != stem_of(other.name()) or len(ours) != len(theirs):
        return None
    pairs = [(kind, other_kind) for (_, kind), (_, other_kind) in zip(ours, theirs, strict=True)]
    if any(kind not in (each, each.replace("Tensor", "number")) for kind, each in pairs):
        return None
    places = [place for place, (kind, each) in enumerate(pairs) if kind != each]
    return places if places or other in forms_of(op) else None


def functional_form(op: OpOverload) -> OpOverload | None:
    return next((each for each in forms_of(op) if not each._schema.is_mutable), None)


def may_write(op: OpOverload) -> bool:
    """Batch norm updates its running statistics, whatever its schema says."""
    return op._schema.is_mutable or stem_of(op.name()).endswith(("batch_norm", "instance_norm"))


def is_composite(op: OpOverload) -> bool:
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    return has("CompositeImplicitAutograd") and not has("CPU")


def is_fused(op: OpOverload) -> bool:
    """Whether it is one of dipu's own ops, which have a default that runs on any device."""
    return op.namespace == "dipu"


def form_to_list(op: OpOverload) -> OpOverload:
    """The overload under which a vendor lists the kernel that serves this one."""
    for form in forms_of(op):
        if not form._schema.is_mutable and (
            "::_foreach_" in form.name()
            or torch._C._dispatch_has_kernel_for_dispatch_key(form.name(), "CPU")
        ):
            return form
    return op
