// Runs a kernel on copies of its arguments in a wider dtype, and rounds what it gives once.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

namespace dipu::backend {

inline bool is_narrow(at::ScalarType dtype) {
  return dtype == at::kHalf || dtype == at::kBFloat16 || dtype == at::kComplexHalf;
}

// The view in which each broadcast dimension has size 1.
at::Tensor without_repeats(at::Tensor tensor);

// The tensor itself, unless it is floating or complex and less precise than `wide`. The copy keeps
// the order of the strides, and what is broadcast stays so.
at::Tensor widened(const at::Tensor& tensor, at::ScalarType wide = at::kFloat);

// Both dtypes are real, and stand for their complex counterparts too.
struct Widths {
  at::ScalarType wide = at::kFloat;
  at::ScalarType result = at::kFloat;
  size_t rounded_results = SIZE_MAX;  // New results after so many stay wide.
};

// `stack` ends in `op`'s arguments, and `kernel` replaces them by the results. It is given wide
// copies, and those that it writes are copied back.
void run_widened(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                 c10::function_ref<void()> kernel, const Widths& widths = {});

}  // namespace dipu::backend
