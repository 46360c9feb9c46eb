#pragma once

#include <ATen/core/boxing/KernelFunction.h>
#include <torch/library.h>

#include <optional>

namespace dipu::backend {

class FlatRoute;

struct Detours {
  const FlatRoute* flat = nullptr;  // Is offered each call first.
  c10::KernelFunction adapter;      // Has the op's exact signature, and replaces its CPU kernel.
  std::optional<c10::SafeKernelFunction> next;  // Takes the place of the fallback.
};

// The CPU fallback as a typed kernel, if the op has one of the common signatures.
//
// Boxing a tensor takes a reference to it, and PyTorch takes the GIL whenever a tensor of Python's
// gains or loses its second reference. That would be most of a small op's overhead.
std::optional<torch::CppFunction> unboxed_fallback(const c10::OperatorHandle& op,
                                                   const Detours& detours = {});

}  // namespace dipu::backend
