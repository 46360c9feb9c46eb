// Moving values into and out of tiled storages.
//
// A conversion is an `aten::copy_`, so autograd, version counters and PyTorch's modes need to know
// nothing of tilings.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "dipu/backend/base/tiling.h"

namespace dipu::backend {

// Whether the two differ in nothing but that one is tiled, or have the same tiling.
bool is_conversion(const at::Tensor& to, const at::Tensor& from);

// The kernel of such a `copy_`, below autograd.
void run_conversion(const at::Tensor& to, const at::Tensor& from, bool non_blocking);

// A differentiable copy in that format.
at::Tensor cast_tiling(const at::Tensor& tensor, DipuFormat format);

}  // namespace dipu::backend
