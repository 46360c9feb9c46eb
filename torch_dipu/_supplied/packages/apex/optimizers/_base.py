"""What the optimizers share. Their state has apex's layout, so checkpoints move either way."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Group = dict[str, Any]


class FusedOptimizer(torch.optim.Optimizer):
    def __init__(self, params: Any, defaults: Group, set_grad_none: bool, amsgrad: bool = False):
        if amsgrad:
            raise RuntimeError(f"{type(self).__name__} has no AMSGrad variant. Use torch.optim's.")
        super().__init__(params, defaults)
        self.set_grad_none = set_grad_none

    def __getstate__(self) -> dict[str, Any]:
        """PyTorch's would lose the options that are not in the groups."""
        options = {k: v for k, v in vars(self).items() if isinstance(v, int) and k[0] != "_"}
        return super().__getstate__() | options

    def zero_grad(self, set_to_none: bool = True) -> None:
        super().zero_grad(set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        with torch.no_grad():
            self._update()
        return loss

    def _update(self) -> None:
        raise NotImplementedError

    def _with_grads(self, group: Group) -> list[Tensor]:
        params = [each for each in group["params"] if each.grad is not None]
        if any(each.grad.is_sparse for each in params):
            raise RuntimeError(
                f"{type(self).__name__} takes no sparse gradients. Use torch.optim.SparseAdam."
            )
        return params

    def _lists(
        self, params: Sequence[Any], *names: str, dtype: torch.dtype | None = None
    ) -> list[list[Tensor]]:
        """Gradients, parameters, and the named state, which starts as zeros of `dtype` or wider."""
        for param in params:
            for name in names:
                if name not in self.state[param]:
                    wide = torch.promote_types(param.dtype, dtype or param.dtype)
                    self.state[param][name] = torch.zeros_like(param, dtype=wide)
        state = ([self.state[param][name] for param in params] for name in names)
        return [[param.grad for param in params], list(params), *state]
