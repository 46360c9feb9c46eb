from typing import Any

from apex.optimizers._base import FusedOptimizer
from torch_dipu._supplied import multi_tensor


class FusedSGD(FusedOptimizer):
    """`materialize_master_grads` concerns only `apex.amp`, and has no effect."""

    def __init__(
        self,
        params: Any,
        lr: float | None = None,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        wd_after_momentum: bool = False,
        materialize_master_grads: bool = True,
        set_grad_none: bool = False,
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        for name, value in defaults.items():
            if value is not None and value < 0:
                raise ValueError(f"FusedSGD's {name} cannot be negative, but is {value}.")
        if nesterov and (momentum == 0 or dampening != 0):
            raise ValueError("With `nesterov`, FusedSGD needs a momentum and no dampening.")
        defaults |= {"dampening": dampening, "nesterov": nesterov}
        super().__init__(params, defaults, set_grad_none)
        if any(group["lr"] is None for group in self.param_groups):
            raise ValueError("FusedSGD needs `lr`, as an argument or in each group.")
        self.wd_after_momentum = wd_after_momentum

    def _update(self) -> None:
        for group in self.param_groups:
            settings = {name: group[name] for name in ("lr", "momentum", "dampening", "nesterov")}
            by_age: dict[bool, list[Any]] = {}
            for param in self._with_grads(group):
                by_age.setdefault("momentum_buffer" not in self.state[param], []).append(param)
            for is_new, params in by_age.items():
                lists = self._lists(params, "momentum_buffer")
                decay = group["weight_decay"]
                multi_tensor.sgd(lists, decay, self.wd_after_momentum, is_new, 1, None, settings)
