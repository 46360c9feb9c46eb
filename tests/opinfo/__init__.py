"""PyTorch's own op, module and optimizer databases, run on the device against the CPU."""
