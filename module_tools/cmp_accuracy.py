"""A table of the layers at which a run differs from the expected one."""

import math
import re
from pathlib import Path
from typing import Any

from module_tools import _dumps
from module_tools._recorder import CompLayerAcc
from op_tools._base.files import user_path
from op_tools._base.printing import say, table
from op_tools._base.trees import is_tensor, leaves
from op_tools.utils import tensor_allclose, tensor_max_diff

__all__ = ["CompLayerAcc", "compare_accuracy", "single_process_cmp_accuracy"]

_SAME, _NOT_RUN = "allclose", "-"


def _fault_of(theirs: Any, ours: Any, atol: float, rtol: float) -> str | None:
    if is_tensor(ours) and is_tensor(theirs):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"{ours.dtype} {tuple(ours.shape)}, not {theirs.dtype} {tuple(theirs.shape)}"
        is_exact = not (ours.is_floating_point() or ours.is_complex())
        if ours.equal(theirs) if is_exact else tensor_allclose(ours, theirs, atol, rtol):
            return None
        return f"off by up to {tensor_max_diff(ours, theirs)[0]:.6g}"
    if type(ours) is not type(theirs):
        return f"{type(ours).__name__}, not {type(theirs).__name__}"
    is_near = isinstance(ours, float) and abs(ours - theirs) <= atol + rtol * abs(theirs) < math.inf
    is_same = is_near or ours == theirs or (ours != ours and theirs != theirs)
    return None if is_same else f"{ours!r}, not {theirs!r}"


def _verdict(files: list[Path], key: str, atol: float, rtol: float) -> str:
    if not any(file.exists() for file in files):
        return _NOT_RUN
    if not all(file.exists() for file in files):
        return f"only in the {'expected' if files[0].exists() else 'real'} run"
    expected, real = (leaves(_dumps.load(file).get(key)) for file in files)
    if len(expected) != len(real):
        return f"{len(real)} values, not {len(expected)}"
    faults = [_fault_of(*pair, atol, rtol) for pair in zip(expected, real, strict=True)]
    return "; ".join(f"[{index}] {fault}" for index, fault in enumerate(faults) if fault) or _SAME


def single_process_cmp_accuracy(
    data_expected_dir: _dumps.PathLike = "accuracy_data/expected",
    data_real_dir: _dumps.PathLike = "accuracy_data/real",
    rank: int = 0,
    *,
    atol: float = 1e-3,
    rtol: float = 1e-3,
) -> list[str]:
    """Prints the verdict on each layer's output and `grad_input`, and returns those that differ."""
    runs = [user_path(folder) for folder in (data_expected_dir, data_real_dir)]
    expected, real = (dict.fromkeys(_dumps.layers_run(run)) for run in runs)
    rows, differing = [], []
    for number, layer in enumerate(expected | real):
        if layer in expected and layer in real:
            verdicts = [
                _verdict([_dumps.layer_file(run / phase, layer) for run in runs], key, atol, rtol)
                for phase, key in (("forward", "output"), ("backward", "grad_input"))
            ]
        else:
            verdicts = [f"only in the {'expected' if layer in expected else 'real'} run", _NOT_RUN]
        rows.append([number, layer, *verdicts])
        if set(verdicts) - {_SAME, _NOT_RUN}:
            differing.append(layer)
    columns = f"No.(rank{rank})", "layer_name", "forward: output", "backward: grad_input"
    say(table(columns, rows), f"{len(differing)} of {len(rows)} differ (atol {atol}, rtol {rtol})")
    return differing


def compare_accuracy(
    data_dir: _dumps.PathLike = "accuracy_data", *, atol: float = 1e-3, rtol: float = 1e-3
) -> dict[int, list[str]]:
    """`single_process_cmp_accuracy` for each rank."""
    top = user_path(data_dir)
    ranks = {int(p.name[4:]): p for p in top.glob("rank*") if re.fullmatch(r"rank\d+", p.name)}
    if not ranks:
        raise FileNotFoundError(
            f"{top} has no folder such as rank0. Give CompLayerAcc's data_path."
        )
    return {
        rank: single_process_cmp_accuracy(
            folder / "expected", folder / "real", rank, atol=atol, rtol=rtol
        )
        for rank, folder in sorted(ranks.items())
    }
