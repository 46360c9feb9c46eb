// The results of a structured op, such as `add` or `mm`, as PyTorch's own meta function plans them.
#pragma once

#include "dipu/backend/kernels/forms.h"

namespace dipu::backend {

// Of the functional overload.
bool is_structured(const c10::OperatorHandle& op);

// Must come first, during the import.
void prepare_to_plan(const c10::OperatorHandle& op);

// Allocates the results, and leaves them unwritten. Raises PyTorch's error for bad arguments.
Results plan_results(const c10::OperatorHandle& op, const Device& device,
                     c10::ArrayRef<c10::IValue> inputs);

}  // namespace dipu::backend
