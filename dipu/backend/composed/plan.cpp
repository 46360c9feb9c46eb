#include "dipu/backend/composed/plan.h"

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/base/identity.h"
#include "dipu/backend/memory/storage.h"

namespace dipu::backend {
namespace {

Tensor tensor_over(c10::Storage storage, int64_t first_byte, const TensorSource& source) {
  const c10::DispatchKeySet keys = keys_for(c10::DispatchKey::Dense, storage.device());
  Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys,
                                                           c10::scalarTypeToTypeMeta(source.dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(
      source.sizes, source.strides, (first_byte + source.byte_offset) / tensor.element_size());
  return tensor;
}

void fill_in(const PlannedValues& planned, PlanInputs& slots, Stream& stream, Stack& stack) {
  for (const auto& [tensor, bytes] : planned.allocations) {
    slots.tensors[tensor.slot] = tensor_over(new_storage(stream, bytes), 0, tensor);
  }
  stack.assign(planned.values.begin(), planned.values.end());
  auto next = planned.tensors.begin();
  for (c10::IValue& value : stack) {
    if (value.isGenerator()) value = slots.generator;
    convert_tensors(value, [&](Tensor&& /*placeholder*/) {
      const TensorSource& source = *next++;
      if (source.constant.defined()) return source.constant;
      const Tensor& base = slots.tensors[source.slot];
      if (!source.is_view) return base;
      return tensor_over(base.storage(), base.storage_offset() * base.element_size(), source);
    });
  }
}

}  // namespace

Stack Plan::replay(PlanInputs inputs, Stream& stream) const {
  inputs.tensors.resize(slot_count);
  Stack stack;
  for (const PlannedCall& call : calls) {
    fill_in(call.arguments, inputs, stream, stack);
    call.op.callBoxed(stack);
    auto next = call.results.begin();
    for (const c10::IValue& result : stack) {
      for_each_tensor(result, [&](const Tensor& tensor) {
        TORCH_INTERNAL_ASSERT(next != call.results.end(), call.op.operator_name());
        const std::optional<TensorSource>& planned = *next++;
        if (!planned) return;
        TORCH_CHECK(
            tensor.sizes().equals(planned->sizes) && tensor.strides().equals(planned->strides),
            call.op.operator_name(),
            " gave results of two layouts for the same arguments. "
            "Name the op that called it in DIPU_FORCE_FALLBACK_OPS_LIST.");
        inputs.tensors[planned->slot] = tensor;
      });
    }
    stack.clear();
    for (const size_t slot : call.last_uses) inputs.tensors[slot].reset();
  }
  fill_in(results, inputs, stream, stack);
  return stack;
}

}  // namespace dipu::backend
