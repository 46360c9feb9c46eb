// The results of a structured op, such as `add` or `mm`, as PyTorch's own meta function plans them.
#pragma once

#include "dipu/backend/kernels/flat.h"
#include "dipu/backend/kernels/forms.h"

namespace dipu::backend {

// The planner of a structured op, as a typed entry sees it.
class RememberingPlanner : public Planner {
 public:
  enum class Attempt : uint8_t { kRan, kDeclined, kNeedsBoxing };

  using Planner::Planner;

  [[nodiscard]] virtual bool takes_unboxed() const = 0;
  // Offers the kernel a call whose result's layout is known from an earlier one.
  virtual Attempt try_unboxed(std::span<const FlatPlanner::Argument> arguments,
                              at::Tensor& result) const = 0;
};

// Of the functional overload.
bool is_structured(const c10::OperatorHandle& op);

// Must come first, during the import.
void prepare_to_plan(const c10::OperatorHandle& op);

// Allocates the results, and leaves them unwritten. Raises PyTorch's error for bad arguments.
Results plan_results(const c10::OperatorHandle& op, const Device& device,
                     c10::ArrayRef<c10::IValue> inputs);

}  // namespace dipu::backend
