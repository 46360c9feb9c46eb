from typing import Any

import amp_C

from apex.multi_tensor_apply import multi_tensor_applier
from apex.optimizers._base import FusedOptimizer


class FusedAdagrad(FusedOptimizer):
    def __init__(
        self,
        params: Any,
        lr: float = 1e-2,
        eps: float = 1e-10,
        weight_decay: float = 0.0,
        set_grad_none: bool = True,
        adagrad_w_mode: bool = False,
    ) -> None:
        super().__init__(
            params, {"lr": lr, "eps": eps, "weight_decay": weight_decay}, set_grad_none
        )
        self.adagrad_w_mode = int(adagrad_w_mode)

    def _update(self) -> None:
        for group in self.param_groups:
            lists = self._lists(self._with_grads(group), "sum")
            numbers = group["lr"], group["eps"], self.adagrad_w_mode, group["weight_decay"]
            multi_tensor_applier(amp_C.multi_tensor_adagrad, None, lists, *numbers)
