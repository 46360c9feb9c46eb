import torch_dipu  # noqa: F401

# isort: split
import torch

logs = torch.zeros(2, device="cuda").log()
print("went on")
