// The vendor's own work on tiled tensors. Neither function counts versions or knows of autograd.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace dipu::backend {

// One is tiled and the other contiguous, with the same device, sizes and dtype. It is part of the
// caller's launch. False if the vendor leaves the conversion to the host.
bool convert_by_vendor(const at::Tensor& source, const at::Tensor& destination);

// If a kernel with DIPU_KERNEL_TAKES_FORMATS takes the call, replaces the arguments by the results.
// Otherwise changes nothing.
bool run_kernel_on_tiled(const c10::OperatorHandle& op, torch::jit::Stack& stack);

}  // namespace dipu::backend
