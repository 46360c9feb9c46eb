"""NVML's common calls, answered by the vendor. The package `pynvml` and the real one share them."""
