"""The checks of the basic set, which dipu/basic_kernels.h defines."""
