"""The primitives that dipu does not supply. Each says so, instead of reaching NVIDIA's runtime."""

import re
from collections.abc import Iterable
from pathlib import Path

import torch

from torch_dipu._patches.replacement import Replacement, refusal

_REASON = "it needs NVIDIA's runtime and libraries."


def _declared_primitives() -> set[str]:
    """Those of any build. The stub of torch._C has them all but a few of TunableOp's."""
    package = Path(torch.__file__).parent
    files = [package / "_C" / "__init__.pyi", package / "cuda" / "tunable.py"]
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    return {*re.findall(r"\ndef (_cuda_\w+)", text), *re.findall(r"_C\.(_cuda_\w+)", text)}


def for_all_but(supplied: Iterable[Replacement]) -> list[Replacement]:
    names = _declared_primitives()
    names.update(
        name
        for name, value in vars(torch._C).items()
        if name.startswith(("_cuda_", "_nccl_"))
        and not name.startswith("_nccl_version")
        and not isinstance(value, type)
    )
    targets = {f"torch._C.{name}" for name in names} - {each.target for each in supplied}
    return [Replacement(each, refusal(each, _REASON), _REASON) for each in sorted(targets)]
