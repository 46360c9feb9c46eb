// What the arguments of a boxed call are, and how to reach the tensors in them.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <span>
#include <vector>

#include "dipu/backend/base/torch_names.h"

namespace dipu::backend {

struct ArgumentRole {
  bool is_written = false;
  bool is_running_statistic = false;
  bool may_be_on_cpu = false;       // CUDA takes a CPU tensor here, whatever its shape.
  bool is_fill_value = false;       // With no dimensions it is a number, wherever it is.
  bool fills_only_devices = false;  // The same, unless the tensor to fill is on the CPU.
  bool is_generator = false;
  bool is_device = false;
};

// From the schema, and from what CUDA's kernels do that schemas do not say.
class ArgumentRoles {
 public:
  explicit ArgumentRoles(const c10::FunctionSchema& schema);

  [[nodiscard]] size_t size() const { return roles_.size(); }
  const ArgumentRole& operator[](size_t argument) const { return roles_[argument]; }

  // Whether this call writes it. In evaluation, a norm only reads its running statistics.
  [[nodiscard]] bool writes(size_t argument, c10::ArrayRef<c10::IValue> arguments) const {
    const ArgumentRole& role = roles_[argument];
    return role.is_written &&
           !(role.is_running_statistic && training_ && !arguments[*training_].toBool());
  }

 private:
  std::vector<ArgumentRole> roles_;
  std::optional<int> training_;  // The place of that flag.
};

bool returns_a_view(const c10::FunctionSchema& schema);
bool has_out_arguments(const c10::FunctionSchema& schema);

// The end of the stack, before the call.
inline std::span<IValue> arguments_of(const c10::OperatorHandle& op, Stack& stack) {
  return std::span(stack).last(op.schema().arguments().size());
}

// "add" for every overload of `aten::add` and `aten::add_`. Empty for another library's op.
std::string_view stem_of(const c10::FunctionSchema& schema);

// Whether the value is a dtype, which is boxed as an integer.
bool names_dtype(const c10::Argument& argument, const c10::IValue& value);

// The kind of the type, or of what it holds if it is optional.
c10::TypeKind kind_of(const c10::TypePtr& type);

inline bool holds_tensors(const c10::IValue& value) {
  return value.isTensor() ||
         (value.isList() && (value.isTensorList() || value.isOptionalTensorList()));
}

// Visits the defined tensors of a tensor, an optional one, or a list of either.
template <typename Visit>
void for_each_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (holds_tensors(value)) {
    for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, visit);
  }
}

// Replaces the same tensors by `convert(Tensor&&)`. A list is rebuilt, as the caller may hold it.
template <typename Convert>
void convert_tensors(c10::IValue& value, const Convert& convert) {
  if (value.isTensor()) {
    at::Tensor& tensor = value.toTensor();
    if (tensor.defined()) tensor = convert(std::move(tensor));
  } else if (holds_tensors(value)) {
    c10::impl::GenericList list = std::move(value).toList();
    if (list.use_count() > 1) list = list.copy();
    for (size_t i = 0; i < list.size(); ++i) {
      c10::IValue item = list.extract(i);
      convert_tensors(item, convert);
      list.set(i, std::move(item));
    }
    value = list;
  }
}

}  // namespace dipu::backend
