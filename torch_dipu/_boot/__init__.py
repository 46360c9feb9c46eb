"""What must happen before `torch_dipu._C` can be imported."""
