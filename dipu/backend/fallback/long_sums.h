// Ops whose CPU kernels add or multiply float32 terms one after another, where CUDA's use a tree.
// The error then grows with the count: `norm(3)` of 20 million elements is 0.4% off.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

namespace dipu::backend {

struct LongSum {
  enum class Along : uint8_t {
    kDims,            // Those that `dim` names, or else all.
    kAllButDim,       // As in the norm of each slice.
    kLastDim,         // As in a product.
    kAllButLastDim,   // As in the gradient of a weight that every row shares.
    kCategories,      // The last, where several draws search its running sum.
    kAllButChannels,  // Only when the channels lie innermost. Otherwise the CPU sums in float64.
  };

  // Whether a result of this call has more than `most_terms`.
  [[nodiscard]] bool is_long(const c10::FunctionSchema& schema,
                             c10::ArrayRef<c10::IValue> arguments) const;

  std::string_view op;
  size_t summed;  // The argument.
  Along along;
  int64_t most_terms;
};

// Null for any other op.
const LongSum* long_sum_of(const c10::FunctionSchema& schema);

}  // namespace dipu::backend
