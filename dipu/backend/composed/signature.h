#pragma once

#include <string>

#include "dipu/backend/composed/plan.h"

namespace dipu::backend {

// All of a call that its plan may depend on, apart from the values of its free numbers.
//
// A number is free unless it is one that formulas treat specially, such as 0, 1 or infinity. Only
// its sign, whether it is whole, and which dtypes can hold it are part of the key, so that a
// learning rate does not need a new plan at each step.
struct Signature {
  Signature(const c10::OperatorHandle& op, const Device& device,
            c10::ArrayRef<c10::IValue> arguments);

  std::string key;
  std::string free_values;  // Appended to the key for a recipe that needs them.
  PlanInputs inputs;
  // The place of each argument that is a free number, and its tensor's place in `inputs`.
  c10::SmallVector<std::pair<size_t, size_t>, 4> free_numbers;
};

// What PyTorch makes of a Python number that stands for a tensor.
at::Tensor number_tensor(const at::Scalar& number);

}  // namespace dipu::backend
