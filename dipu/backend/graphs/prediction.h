#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "dipu/core/runtime/stream.h"

namespace dipu::backend {

struct Prediction {
  torch::jit::Stack results;    // As the caller gets them.
  torch::jit::Stack allocated;  // The same, with None for each that is not new.
};

// Allocates a call's results on `stream` and resizes its `out` arguments, but computes nothing of
// them. Raises the op's error for bad arguments.
Prediction predict(const c10::OperatorHandle& op, Stream& stream,
                   const torch::jit::Stack& arguments);

// Its meta function gives a placeholder, which the kernel then resizes.
inline bool has_wrong_meta_function(const c10::OperatorHandle& op) {
  return op.schema().name() == "aten::isin" && op.schema().overload_name() == "Scalar_Tensor";
}

}  // namespace dipu::backend
