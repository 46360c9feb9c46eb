"""Detailed figures on how the dumps of two runs differ."""

import torch

from module_tools import _dumps
from module_tools._dumps import PathLike
from op_tools._base.files import user_path
from op_tools._base.printing import say, table
from op_tools._base.tensors import plain_values
from op_tools._base.trees import is_tensor, leaves
from op_tools.utils import tensor_cos_similarity

__all__ = ["calc_then_print_all_metrics", "compare_fwd_bwd"]

_COLUMNS = (
    "index",
    "shape",
    "cos_sim",
    "diff_norm_1",
    "diff_norm_2",
    "abs_err_max_val",
    "abs_err_out_of_atol_pct",
    "out_of_tol_num",
    "out_of_tol_pct",
)


def calc_then_print_all_metrics(
    expected_pt_path: PathLike,
    actual_pt_path: PathLike,
    pt_dict_key: str,
    abs_err_atol: float,
    allclose_atol: float,
    allclose_rtol: float,
) -> None:
    """A row for each tensor under the key, such as `output`. The `pct` figures are shares of 1."""
    paths = user_path(expected_pt_path), user_path(actual_pt_path)
    expected, actual = ([*filter(is_tensor, leaves(_dumps.load(p)[pt_dict_key]))] for p in paths)
    if [t.shape for t in expected] != [t.shape for t in actual]:
        shapes = [[tuple(t.shape) for t in side] for side in (actual, expected)]
        say(f"The shapes are {shapes[0]}, where {shapes[1]} were expected.")
        return
    rows = []
    for index, pair in enumerate(zip(expected, actual, strict=True)):
        wide = torch.complex128 if any(t.is_complex() for t in pair) else torch.float64
        theirs, ours = (plain_values(tensor).to(wide) for tensor in pair)
        if not (count := ours.numel()):
            continue
        errors = (ours - theirs).abs()
        far = int((~ours.isclose(theirs, 0, abs_err_atol, equal_nan=True)).sum())
        wrong = int((~ours.isclose(theirs, allclose_rtol, allclose_atol, equal_nan=True)).sum())
        norms = errors.sum(), errors.norm(), errors.max()
        figures = [tensor_cos_similarity(ours, theirs), *map(float, norms), far / count]
        texts = [f"{figure:.6g}" for figure in figures]
        rows.append([index, tuple(ours.shape), *texts, wrong, f"{wrong / count:.6g}"])
    say(table(_COLUMNS, rows))


def compare_fwd_bwd(
    expected_fwd_dir_path: PathLike,
    actual_fwd_dir_path: PathLike,
    expected_bwd_dir_path: PathLike,
    actual_bwd_dir_path: PathLike,
    abs_err_atol: float,
    allclose_atol: float,
    allclose_rtol: float,
) -> None:
    """Prints the figures of each layer's output, and then of its `grad_input` in reverse order."""
    layers = _dumps.layers_run(user_path(expected_fwd_dir_path).absolute().parent)
    for key, order, folders in (
        ("output", layers, (expected_fwd_dir_path, actual_fwd_dir_path)),
        ("grad_input", layers[::-1], (expected_bwd_dir_path, actual_bwd_dir_path)),
    ):
        for layer in order:
            first, second = (_dumps.layer_file(user_path(each), layer) for each in folders)
            say(f"{key} of {layer}")
            if missing := [path for path in (first, second) if not path.exists()]:
                say(f"There is no {missing[0]}.")
            else:
                limits = abs_err_atol, allclose_atol, allclose_rtol
                calc_then_print_all_metrics(first, second, key, *limits)
