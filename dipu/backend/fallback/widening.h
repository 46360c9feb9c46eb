// Runs CPU kernels in float32 or complex64 for the 16-bit dtypes that only CUDA's kernels have.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

namespace dipu::backend {

inline bool is_narrow(at::ScalarType dtype) {
  return dtype == at::kHalf || dtype == at::kBFloat16 || dtype == at::kComplexHalf;
}

// The tensor itself unless it is narrow.
inline at::Tensor widened(const at::Tensor& tensor) {
  if (!is_narrow(tensor.scalar_type())) return tensor;
  return tensor.to(tensor.is_complex() ? at::kComplexFloat : at::kFloat);
}

// Each of these takes a stack that ends in `op`'s arguments, all on the CPU. `kernel` replaces the
// arguments by the results.

// Gives `kernel` wide copies of the narrow arguments, and copies back those that it writes. New
// results are left wide.
void run_widened(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                 c10::function_ref<void()> kernel);

// The same, and new results are rounded to the precision of the arguments.
void run_widened_and_round(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                           c10::function_ref<void()> kernel);

// That, as the adapter of an op whose CPU kernel is otherwise right.
inline void always_widened(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                           torch::jit::Stack* stack) {
  run_widened_and_round(op, *stack, [&] { op.redispatchBoxed(keys, stack); });
}

// Tries `kernel` as it is, then widened if it turns out not to be implemented for its dtype.
void run_or_widen(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                  c10::function_ref<void()> kernel);

}  // namespace dipu::backend
