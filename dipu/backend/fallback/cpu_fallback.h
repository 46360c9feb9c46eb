#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/fallback/precision.h"

namespace dipu::backend {

// Runs an op's CPU kernel for device tensors, keeping CUDA's rules for devices, generators,
// aliasing, `out=` and precision.
class CpuFallback {
 public:
  // A valid `adapter` runs in place of the op's own CPU kernel, on the same CPU tensors.
  CpuFallback(const c10::FunctionSchema& schema, PrecisionRule precision,
              c10::KernelFunction adapter)
      : roles_(schema), precision_(precision), adapter_(std::move(adapter)) {}

  void run(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) const;

  [[nodiscard]] const ArgumentRoles& roles() const { return roles_; }
  [[nodiscard]] const PrecisionRule& precision() const { return precision_; }
  [[nodiscard]] const c10::KernelFunction& adapter() const { return adapter_; }

 private:
  ArgumentRoles roles_;
  PrecisionRule precision_;
  c10::KernelFunction adapter_;
};

}  // namespace dipu::backend
