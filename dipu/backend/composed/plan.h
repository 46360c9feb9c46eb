// A plan is the list of ops that a recipe called. Replaying it serves any call with the same
// signature, without Python.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <vector>

#include "dipu/backend/base/torch_names.h"
#include "dipu/core/runtime/stream.h"

namespace dipu::backend {

// What differs between calls with one signature.
struct PlanInputs {
  // The arguments' tensors in order, and then the free numbers as tensors on the CPU.
  c10::SmallVector<at::Tensor, 8> tensors;
  c10::IValue generator;
};

// Where a replay finds one tensor. Slots hold the inputs first, and then the temporary tensors.
struct TensorSource {
  size_t slot = 0;
  at::Tensor constant;   // If it is defined, it is the tensor, and is on the CPU.
  bool is_view = false;  // Else it is the slot's own tensor, and the rest only describes it.
  at::ScalarType dtype = at::kByte;
  int64_t byte_offset = 0;  // From the first element of the slot's tensor.
  at::DimVector sizes;
  at::DimVector strides;
};

// The arguments of one of a plan's calls, or the plan's results.
struct PlannedValues {
  struct Allocation {
    TensorSource tensor;
    size_t bytes;
  };

  std::vector<Allocation> allocations;  // Of the slots that are first used here.
  torch::jit::Stack values;             // With a placeholder for each tensor.
  std::vector<TensorSource> tensors;
};

struct PlannedCall {
  c10::OperatorHandle op;
  PlannedValues arguments;
  std::vector<std::optional<TensorSource>> results;  // For each tensor. Nothing if it is not new.
  std::vector<size_t> last_uses;                     // The slots that it frees.
};

// Any number of threads may replay it at once. It holds no memory of the device's.
struct Plan {
  // Returns the op's results.
  torch::jit::Stack replay(PlanInputs inputs, Stream& stream) const;

  size_t slot_count = 0;
  std::vector<PlannedCall> calls;
  PlannedValues results;
  std::vector<c10::OperatorHandle> parts;  // As the recipe called them. `calls` may have theirs.
  bool needs_free_values = false;
};

}  // namespace dipu::backend
