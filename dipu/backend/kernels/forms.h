// An op's in-place and `out=` overloads.
#pragma once

#include "dipu/backend/kernels/planner.h"

namespace dipu::backend {

// `op` itself, and for a functional one the others that PyTorch has.
std::vector<std::pair<c10::OperatorHandle, Form>> forms_of(const c10::OperatorHandle& op);

// A `Kind(kernel, overload, form, more...)` for each of them.
template <typename Kind, typename... More>
Planners planners_for_forms(const VendorKernel& kernel, const c10::OperatorHandle& op,
                            const More&... more) {
  Planners planners;
  for (const auto& [overload, form] : forms_of(op)) {
    planners.push_back(std::make_unique<Kind>(kernel, overload, form, more...));
  }
  return planners;
}

using Results = c10::SmallVector<at::Tensor, 2>;

// Leads results that were planned as new tensors into the `out` arguments, which come last.
class OutArguments {
 public:
  OutArguments(c10::ArrayRef<c10::IValue> arguments, size_t count)
      : inputs_(arguments.slice(0, arguments.size() - count)),
        outs_(arguments.slice(inputs_.size())) {}

  // Puts each `out` that is already laid out like its result in the result's place. False if one
  // needs a cast or overlaps an input: PyTorch's own kernels know which of those are errors.
  bool adopt(Results& results, bool may_be_inputs) const;
  // After the kernel: resizes and fills the others. Afterwards `results` are the arguments.
  void deliver(Results& results) const;

 private:
  c10::ArrayRef<c10::IValue> inputs_;
  c10::ArrayRef<c10::IValue> outs_;
};

// The same for an in-place op, whose first argument must have the result's sizes. A pointwise
// result of another dtype stays where it is, for the caller to copy.
bool adopt_first(c10::ArrayRef<c10::IValue> arguments, Results& results, bool is_pointwise);

// Whether writing one leaves the other alone, or with `may_be_same` writes exactly its elements.
bool is_safe_to_write(const at::Tensor& written, const at::Tensor& read, bool may_be_same);

}  // namespace dipu::backend
