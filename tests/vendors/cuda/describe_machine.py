"""Prints the cards and the versions for gpu_check.py, which does not import torch itself."""

import json
import platform

import torch

cards = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
print(json.dumps([cards, f"PyTorch {torch.__version__}, Python {platform.python_version()}"]))
