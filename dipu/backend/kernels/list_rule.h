// The one rule by which the lists of a foreach op or a fused optimizer step qualify for a kernel.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <span>

#include "dipu/backend/base/arguments.h"

namespace dipu::backend {

struct ListOp {
  bool is_optimizer_step = false;  // Lists of state may be empty.
  bool reduces = false;            // Each tensor gives one number.
  bool keeps_integers = false;     // Integer inputs give the same integer type.
  std::optional<size_t> counters;  // The list that has one number for each tensor.
};

// Nothing for any other op.
std::optional<ListOp> list_op_of(const c10::FunctionSchema& schema);

// A borrowed list, or any other argument. Boxing a list would cost more than a kernel's work on it.
struct ListArgument {
  enum class Kind : uint8_t { kTensors, kNumbers, kSingle };

  explicit ListArgument(at::TensorList list) : kind(Kind::kTensors), tensors(list) {}
  explicit ListArgument(at::ArrayRef<at::Scalar> list) : kind(Kind::kNumbers), numbers(list) {}
  explicit ListArgument(const at::Scalar& number) : kind(Kind::kSingle), single(number) {}
  explicit ListArgument(c10::IValue value) : kind(Kind::kSingle), single(std::move(value)) {}

  // The list's tensors, or the single one.
  [[nodiscard]] at::TensorList all_tensors() const {
    return single.isTensor() ? at::TensorList(single.toTensor()) : tensors;
  }

  Kind kind;
  at::TensorList tensors;
  at::ArrayRef<at::Scalar> numbers;
  c10::IValue single;
};

using ListArguments = std::span<const ListArgument>;

// True if the tensors have one device and one dtype, which the results keep; those that belong
// together have the same gapless layout; and none that is written overlaps another. The kernel may
// then treat each as a flat run, in any order.
bool lists_qualify(const ListOp& op, const ArgumentRoles& roles, ListArguments arguments);

}  // namespace dipu::backend
