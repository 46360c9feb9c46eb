#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "dipu/backend/fallback/arguments.h"

namespace dipu::backend {

// Runs an op's CPU kernel for device tensors, keeping CUDA's rules for devices, generators,
// aliasing and `out=`.
class CpuFallback final : public c10::OperatorKernel {
 public:
  // A valid `adapter` runs in place of the op's own CPU kernel, on the same CPU tensors.
  explicit CpuFallback(const c10::FunctionSchema& schema, c10::KernelFunction adapter = {});

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) const;

 private:
  ArgumentRoles roles_;
  c10::KernelFunction adapter_;
};

}  // namespace dipu::backend
