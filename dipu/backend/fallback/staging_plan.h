// What a staged fallback need not move: outputs' old values, and what indices pass over.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <c10/util/FunctionRef.h>

#include <vector>

#include "dipu/core/runtime/region.h"

namespace dipu::backend {

Region region_of(const c10::TensorImpl& tensor);

// Tensors that a plan does not mention are read whole, and written back whole if they are written.
struct StagingPlan {
  using Lend = c10::function_ref<at::Tensor(const at::Tensor&)>;

  StagingPlan() = default;
  // `on_cpu` gives the values of an index.
  StagingPlan(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments, Lend on_cpu);

  // The kernel writes every element of these, and reads none.
  std::vector<const c10::TensorImpl*> overwritten;

  // The kernel touches only `selected` of this one.
  const c10::TensorImpl* indexed = nullptr;
  std::vector<Region> selected;

  // It writes some elements of a tensor by index, but too many to move one by one.
  bool rewrites_other_elements = false;
};

}  // namespace dipu::backend
