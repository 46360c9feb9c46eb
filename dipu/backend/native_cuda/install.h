// Puts dipu's allocators beneath PyTorch's own NVIDIA kernels. This folder is built only against a
// CUDA wheel, and DIPU_HAS_NATIVE_CUDA says whether it was.
#pragma once

#include <string>

#include "dipu/core/runtime/vendor.h"

namespace dipu::backend::native_cuda {

// Why PyTorch's allocator must stay, or "" if it need not.
std::string obstacle();

// Makes `cuda` the process's vendor, and its caches PyTorch's CUDA allocator. Starts no driver.
// Once `is_exiting` says so, they free nothing.
void install(const Vendor& cuda, bool (*is_exiting)());

}  // namespace dipu::backend::native_cuda
