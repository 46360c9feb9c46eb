// For the C++ that differs between PyTorch's releases.
#pragma once

#include <torch/headeronly/version.h>

#define DIPU_TORCH_AT_LEAST(major, minor) \
  (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= (major) * 100 + (minor))
