from typing import Any

import amp_C
import torch
from torch import Tensor

from apex.optimizers._base import FusedOptimizer, Group
from torch_dipu._supplied import multi_tensor


class FusedAdam(FusedOptimizer):
    """AdamW, or Adam without `adam_w_mode`. The moments are float32, and a group has one step."""

    # Subclasses, such as fairseq's, write their own `step` with these.
    multi_tensor_adam = staticmethod(amp_C.multi_tensor_adam)
    _dummy_overflow_buf = None

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        adam_w_mode: bool = True,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        set_grad_none: bool = True,
        capturable: bool = False,
        master_weights: bool = False,
    ) -> None:
        self.adam_w_mode = int(adam_w_mode)
        self.capturable = capturable
        self.master_weights = master_weights
        defaults = {"lr": lr, "bias_correction": bias_correction, "betas": betas, "eps": eps}
        super().__init__(params, defaults | {"weight_decay": weight_decay}, set_grad_none, amsgrad)

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """GradScaler then sets `grad_scale` and `found_inf`, and does not wait for the device."""
        return self.capturable

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        self._move_numbers(self.param_groups[-1])

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for saved, group in zip(state_dict["param_groups"], self.param_groups, strict=True):
            # PyTorch has rounded the state to each parameter's dtype.
            for key, param in zip(saved["params"], group["params"], strict=True):
                dtype = torch.promote_types(param.dtype, torch.float32)
                for name, value in state_dict["state"].get(key, {}).items():
                    if isinstance(value, Tensor) and value.shape == param.shape:
                        self.state[param][name] = value.to(param.device, dtype)
            # Checkpoints of PyTorch's Adam, made where apex was missing, count steps by parameter.
            steps = [self.state.get(param, {}).pop("step", 0) for param in group["params"]]
            group.setdefault("step", int(max(steps, default=0)))
            group.setdefault("bias_correction", True)
            self._move_numbers(group)

    def _move_numbers(self, group: Group) -> None:
        """A graph must find the rate and the step on the device."""
        if self.capturable and group["params"]:
            device = group["params"][0].device
            group["lr"] = torch.as_tensor(group["lr"], dtype=torch.float32).to(device, copy=True)
            if "step" in group:
                group["step"] = torch.as_tensor(group["step"]).reshape(1).to(device, torch.int32)

    def _update(self) -> None:
        skips = getattr(self, "found_inf", None)
        for group in filter(lambda each: each["params"], self.param_groups):
            params = self._with_grads(group)
            lists = self._lists(params, "exp_avg", "exp_avg_sq", dtype=torch.float32)
            if self.master_weights:
                lists.append([self._master_of(param) for param in params])
            if not self.capturable:
                group["step"] = group.get("step", 0) + 1
            else:
                if "step" not in group:
                    group["step"] = group["params"][0].new_zeros(1, dtype=torch.int32)
                group["step"] += 1 if skips is None else (skips == 0).to(group["step"])
            multi_tensor.adam(
                lists,
                group["lr"],
                group["betas"],
                group["eps"],
                group["step"] if group["bias_correction"] else None,
                bool(self.adam_w_mode),
                group["weight_decay"],
                scale=getattr(self, "grad_scale", None),
                skips=None if skips is None else skips != 0,
            )

    def _master_of(self, param: Tensor) -> Tensor:
        if "master_param" not in self.state[param]:
            self.state[param]["master_param"] = param.to(torch.float32, copy=True)
        return self.state[param]["master_param"]
