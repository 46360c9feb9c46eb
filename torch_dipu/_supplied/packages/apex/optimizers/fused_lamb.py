from typing import Any

import amp_C
import torch

from apex.multi_tensor_apply import multi_tensor_applier
from apex.optimizers._base import FusedOptimizer
from torch_dipu._supplied import multi_tensor


class FusedLAMB(FusedOptimizer):
    """`use_nvlamb` adapts the rate also for groups that have no weight decay."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
        adam_w_mode: bool = True,
        grad_averaging: bool = True,
        set_grad_none: bool = True,
        max_grad_norm: float = 1.0,
        use_nvlamb: bool = False,
    ) -> None:
        defaults = {"lr": lr, "bias_correction": bias_correction, "betas": betas, "eps": eps}
        defaults |= {"weight_decay": weight_decay, "grad_averaging": grad_averaging}
        defaults |= {"max_grad_norm": max_grad_norm}
        super().__init__(params, defaults, set_grad_none, amsgrad)
        self.adam_w_mode = int(adam_w_mode)
        self.use_nvlamb = use_nvlamb

    def _update(self) -> None:
        by_group = [
            self._lists(self._with_grads(group), "exp_avg", "exp_avg_sq")
            for group in self.param_groups
        ]
        grads = [grad for lists in by_group for grad in lists[0]]
        norm = torch.linalg.vector_norm(multi_tensor.norms(grads)) if grads else torch.zeros(())
        for group, lists in zip(self.param_groups, by_group, strict=True):
            group["step"] = group.get("step", 0) + 1
            multi_tensor_applier(
                *(amp_C.multi_tensor_lamb, None, lists),
                *(group["lr"], *group["betas"], group["eps"], group["step"]),
                *(group["bias_correction"], group["weight_decay"], group["grad_averaging"]),
                *(self.adam_w_mode, norm, self.defaults["max_grad_norm"], self.use_nvlamb),
            )
