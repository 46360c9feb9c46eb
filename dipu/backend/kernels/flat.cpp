#include "dipu/backend/kernels/flat.h"

#include "dipu/backend/base/identity.h"
#include "dipu/backend/kernels/call.h"
#include "dipu/backend/kernels/forms.h"
#include "dipu/backend/kernels/operands.h"

namespace dipu::backend {
namespace {

using Tensors = c10::SmallVector<const Tensor*, 4>;

bool is_real(at::ScalarType number) { return number == at::kDouble || number == at::kLong; }

// Whether ATen would give a new result these very strides. It may change those of a size of 1.
bool has_lasting_strides(const Tensor& gapless) {
  const c10::IntArrayRef sizes = gapless.sizes();
  if (std::ranges::find(sizes, 1) == sizes.end()) return true;
  int64_t expected = 1;
  for (size_t dim = sizes.size(); dim-- > 0; expected *= sizes[dim]) {
    if (gapless.strides()[dim] != expected) return false;
  }
  return true;
}

// The tensor whose layout all share, if the call is flat.
const Tensor* model_of(std::span<const Tensor* const> tensors, const Tensor* written) {
  const Tensor* model = nullptr;
  for (const Tensor* tensor : tensors) {
    if (!tensor->defined()) return nullptr;
    const at::ScalarType dtype = tensor->scalar_type();
    if (tensor->unsafeGetTensorImpl()->is_wrapped_number()) {
      if (tensor->is_cpu() && is_real(dtype) && tensor != written) continue;
      return nullptr;
    }
    if (model == nullptr) {
      model = tensor;
      if (!is_real_floating(dtype) || tensor->device().type() != device_type()) return nullptr;
    } else if (dtype != model->scalar_type() || tensor->device() != model->device() ||
               !is_laid_out_alike(*tensor, *model)) {
      return nullptr;
    }
    if (!is_plain(*tensor)) return nullptr;
    if (written != nullptr && tensor != written && !is_safe_to_write(*written, *tensor, true)) {
      return nullptr;
    }
  }
  const bool is_flat = model != nullptr && model->numel() > 0 &&
                       model->is_non_overlapping_and_dense() &&
                       (written != nullptr || has_lasting_strides(*model));
  return is_flat ? model : nullptr;
}

}  // namespace

DipuValue FlatPlanner::Argument::in(KernelCall& call) const {
  return tensor != nullptr ? call.describe(*tensor, false) : KernelCall::describe(*number);
}

torch::jit::Stack FlatPlanner::Argument::boxed(std::span<const Argument> arguments) {
  torch::jit::Stack stack;
  for (const Argument& each : arguments) {
    stack.push_back(each.tensor != nullptr ? c10::IValue(*each.tensor) : *each.number);
  }
  return stack;
}

template <typename Boxed, typename Describe>
bool FlatPlanner::run(std::span<const Tensor* const> tensors, Tensor& result, const Boxed& boxed,
                      const Describe& describe) const {
  const Tensor* written = form == Form::kFunctional ? nullptr
                          : form == Form::kInPlace  ? tensors.front()
                                                    : tensors.back();
  const Tensor* model = model_of(tensors, written);
  // Numbers alone would decide another dtype and shape than `out` has.
  if (model == nullptr || (form == Form::kOut && model == written && model != tensors.front())) {
    return false;
  }
  Stream& stream = current_stream_at(model->device().index());
  if (!kernel.works_on(stream.device())) return false;
  if (written == nullptr) {
    result = new_tensor(stream, model->scalar_type(), model->sizes(), model->strides());
    written = &result;
  }
  return launch_kernel(op, stream, boxed, [&] {
    const size_t count = roles.size() - (form == Form::kOut ? 1 : 0);
    KernelCall call(kernel.listed(), stream, count, 1);
    call.result(0) = call.describe(*written, true);
    if (form == Form::kInPlace) call.argument(0) = call.result(0);
    for (size_t i = form == Form::kInPlace ? 1 : 0; i < count; ++i) {
      call.argument(i) = describe(call, i);
    }
    return call.run(kernel->run, op);
  });
}

bool FlatPlanner::try_run(std::span<const Argument> arguments, Tensor& result) const {
  Tensors tensors;
  for (const Argument& argument : arguments) {
    if (argument.tensor != nullptr) {
      tensors.push_back(argument.tensor);
    } else if (!is_real(argument.number->type())) {
      return false;
    }
  }
  return run(
      tensors, result, [&] { return Argument::boxed(arguments); },
      [&](KernelCall& call, size_t i) { return arguments[i].in(call); });
}

bool FlatPlanner::try_run(torch::jit::Stack& stack) const {
  const c10::ArrayRef<c10::IValue> arguments = arguments_on(stack);
  Tensors tensors;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::IValue& argument = arguments[i];
    const bool is_flag = op.schema().arguments()[i].type()->kind() == c10::TypeKind::BoolType;
    if (argument.isTensor()) {
      tensors.push_back(&argument.toTensor());
    } else if (!(argument.isInt() || argument.isDouble() || argument.isNone() ||
                 argument.isString() || is_flag)) {
      return false;
    }
  }
  std::array<Tensor, 1> results;
  if (tensors.empty() ||
      !run(
          tensors, results[0], [&] { return arguments; },
          [&](KernelCall& call, size_t i) { return call.describe(arguments[i], false); })) {
    return false;
  }
  if (form != Form::kFunctional) results[0] = *(form == Form::kOut ? tensors.back() : tensors[0]);
  return finish(stack, results);
}

Planners flat_planners(const VendorKernel& kernel) {
  const c10::FunctionSchema& schema = kernel.op().schema();
  if (!kernel.has(DIPU_KERNEL_FLAT) || schema.returns().size() != 1 ||
      schema.returns()[0].type()->kind() != c10::TypeKind::TensorType) {
    return {};
  }
  return planners_for_forms<FlatPlanner>(kernel, kernel.op());
}

}  // namespace dipu::backend
