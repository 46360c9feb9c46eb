// What the kernels of this folder share.
#pragma once

#include <ATen/ExpandUtils.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>

#include <optional>

#include "dipu/backend/base/arguments.h"

namespace dipu::backend {

using MaybeTensor = std::optional<at::Tensor>;

inline bool is_given(const MaybeTensor& tensor) { return tensor && tensor->defined(); }

// Undefined if it is absent.
inline at::Tensor given(const MaybeTensor& tensor) { return tensor.value_or(at::Tensor()); }

// The arguments of a boxed call, by name. One kernel can so serve overloads, and PyTorch releases,
// whose schemas differ.
class NamedArguments {
 public:
  NamedArguments(const c10::OperatorHandle& op, const torch::jit::Stack& stack)
      : schema_(&op.schema()),
        values_(torch::jit::last(stack, schema_->arguments().size()).vec()) {}

  // None if the schema has no such argument.
  c10::IValue operator[](std::string_view name) const {
    const std::optional<int> index = schema_->argumentIndexWithName(name);
    return index ? values_[*index] : c10::IValue();
  }

  // Undefined if it is absent.
  [[nodiscard]] at::Tensor tensor(std::string_view name) const {
    return (*this)[name].toOptional<at::Tensor>().value_or(at::Tensor());
  }

  [[nodiscard]] std::optional<int64_t> integer(std::string_view name) const {
    return (*this)[name].toOptional<int64_t>();
  }

  // Replaces the arguments on `stack` by the results.
  template <typename... Results>
  void finish(torch::jit::Stack& stack, Results&&... results) const {
    torch::jit::drop(stack, values_.size());
    torch::jit::push(stack, std::forward<Results>(results)...);
  }

 private:
  const c10::FunctionSchema* schema_;
  std::vector<c10::IValue> values_;
};

// After a boxed call.
inline at::Tensor& result_at(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                             size_t index) {
  return torch::jit::peek(stack, index, op.schema().returns().size()).toTensor();
}

inline at::Tensor& fill_out(at::Tensor& out, const at::Tensor& values) {
  at::native::resize_output(out, values.sizes());
  return out.copy_(values);
}

// `values`, with the strides that `empty_like(model)` has.
inline at::Tensor laid_out_like(const at::Tensor& model, const at::Tensor& values) {
  const std::vector<int64_t> strides =
      model.is_non_overlapping_and_dense()
          ? model.strides().vec()
          : at::infer_dense_strides(model.sizes(), model.strides());
  if (values.strides() == strides) return values;
  return values.new_empty_strided(model.sizes(), strides).copy_(values);
}

// Gives `kernel` contiguous copies of the other tensors that it writes, and copies them back. The
// stack ends in `op`'s arguments, which `kernel` replaces by the results.
void run_on_contiguous(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                       c10::function_ref<void()> kernel);

}  // namespace dipu::backend
