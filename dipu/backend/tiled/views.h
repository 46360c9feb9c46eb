// Strides cannot describe tiles, so the only views of a tiled tensor are those of the same
// geometry.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "dipu/backend/base/tiling.h"

namespace dipu::backend {

// Raises unless `view`, which `op` made, has the geometry of `tiled`.
void check_same_geometry(const c10::OperatorHandle& op, const at::Tensor& tiled,
                         const at::Tensor& view);

// Runs a view op on the tiled tensors themselves, and checks what it returns.
void run_view(const c10::OperatorHandle& op, c10::DispatchKeySet below, torch::jit::Stack& stack);

// The kernel of `set_` above the dense ones: a storage brings no dispatch key into a call.
at::Tensor& set_storage_checked(c10::DispatchKeySet keys, at::Tensor& self, c10::Storage storage,
                                c10::SymInt offset, c10::SymIntArrayRef sizes,
                                c10::SymIntArrayRef strides);

}  // namespace dipu::backend
