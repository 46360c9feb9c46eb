"""The Python side of the device. Nothing here changes PyTorch."""
