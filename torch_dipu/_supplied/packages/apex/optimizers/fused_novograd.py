from typing import Any

import amp_C
import torch
from torch import Tensor

from apex.multi_tensor_apply import multi_tensor_applier
from apex.optimizers._base import FusedOptimizer, Group
from torch_dipu._supplied import multi_tensor


class FusedNovoGrad(FusedOptimizer):
    """`norm_type` is 2, or 0 for the largest magnitude.

    A group's `exp_avg_sq` holds its running norms: a tensor for the float16 parameters, and one for
    the others. So the same parameters must have gradients in each step.
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        reg_inside_moment: bool = False,
        grad_averaging: bool = True,
        norm_type: int = 2,
        init_zero: bool = False,
        set_grad_none: bool = True,
    ) -> None:
        if norm_type not in (0, 2):
            raise RuntimeError(f"FusedNovoGrad's norm_type must be 0 or 2, but is {norm_type}.")
        defaults = {"lr": lr, "bias_correction": bias_correction, "betas": betas, "eps": eps}
        defaults |= {"weight_decay": weight_decay, "grad_averaging": grad_averaging}
        defaults |= {"norm_type": norm_type, "init_zero": init_zero}
        super().__init__(params, defaults, set_grad_none, amsgrad)
        self.moment_mode = int(not reg_inside_moment)

    def _update(self) -> None:
        for group in self.param_groups:
            params = self._with_grads(group)
            halves = [each for each in params if each.dtype == torch.float16]
            others = [each for each in params if each.dtype != torch.float16]
            parts = [self._lists(each, "exp_avg") for each in (halves, others)]
            if "exp_avg_sq" not in group:
                group["exp_avg_sq"] = [_first_norms(group, lists[0]) for lists in parts]
            if [len(each) for each in group["exp_avg_sq"]] != [len(halves), len(others)]:
                raise RuntimeError(
                    "FusedNovoGrad needs gradients for the same parameters each step."
                )
            group["step"] = group.get("step", 0) + 1
            for place, lists in enumerate(parts):
                if not lists[0]:
                    continue
                norms = group["exp_avg_sq"][place] = group["exp_avg_sq"][place].to(
                    lists[0][0].device
                )
                multi_tensor_applier(
                    *(amp_C.multi_tensor_novograd, None, lists, norms),
                    *(group["lr"], *group["betas"], group["eps"], group["step"]),
                    *(group["bias_correction"], group["weight_decay"], group["grad_averaging"]),
                    *(self.moment_mode, group["norm_type"]),
                )


def _first_norms(group: Group, grads: list[Tensor]) -> Tensor:
    if group["init_zero"] or not grads:
        return torch.zeros(len(grads), dtype=torch.float32)
    return multi_tensor.norms(grads, group["norm_type"] or torch.inf)
