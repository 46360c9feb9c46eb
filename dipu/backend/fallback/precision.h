// In which dtype the fallback computes a call.
//
// CUDA computes a 16-bit op in float32 and rounds once, and sums float32 as a tree. Many of the
// CPU's kernels do neither. So a 16-bit op is widened unless precision_lists.h names it, and a
// float32 op of long_sums.h is widened once its sums are long.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "dipu/backend/fallback/long_sums.h"
#include "dipu/backend/fallback/touched_elements.h"
#include "dipu/backend/fallback/widening.h"

namespace dipu::backend {

// The narrow dtype that a call computes in, by type promotion, a dtype argument or else `out`.
// Nothing if that is not narrow, or if the dtypes disagree in a way that the op may refuse.
std::optional<at::ScalarType> narrow_dtype_of(const c10::OperatorHandle& op,
                                              c10::ArrayRef<c10::IValue> arguments);

class PrecisionRule {
 public:
  // `is_left_to_adapter`: the op's adapter sees the 16-bit tensors, and widens what it must.
  PrecisionRule(const c10::FunctionSchema& schema, bool is_left_to_adapter);

  // For users. Empty if the op runs in the dtype that it is called with.
  [[nodiscard]] std::string description() const;

  // A quick test. If it is false for each tensor of a call, the CPU's kernel serves as it is.
  [[nodiscard]] bool may_widen(const at::Tensor& tensor) const {
    const at::ScalarType dtype = tensor.scalar_type();
    if (dtype == at::kFloat) return long_sum_ != nullptr && tensor.numel() > long_sum_->most_terms;
    return kind_ != Kind::kAsItIs &&
           (is_narrow(dtype) ||
            (dtype == at::kDouble && is_narrow(c10::get_default_dtype_as_scalartype())));
  }

  // `stack` ends in the arguments, on the CPU, and `kernel` replaces them by the results. A kernel
  // that turns out to lack its 16-bit dtype is tried again in float32.
  void run(const c10::OperatorHandle& op, torch::jit::Stack& stack,
           c10::function_ref<void()> kernel) const;

 private:
  enum class Kind : uint8_t { kWidened, kAsItIs, kAsItIsWithoutNumbers, kWithWideStatistics };

  static Kind kind_for(const c10::FunctionSchema& schema);
  [[nodiscard]] std::optional<Widths> widths_for(const c10::OperatorHandle& op,
                                                 c10::ArrayRef<c10::IValue> arguments) const;

  Kind kind_;
  const LongSum* long_sum_;
  const IndexedOp* indexed_;
};

}  // namespace dipu::backend
