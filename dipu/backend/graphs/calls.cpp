// Records the calls of a captured stream.
#include <c10/core/DeviceGuard.h>

#include <algorithm>

#include "dipu/backend/adapters/kernel_support.h"
#include "dipu/backend/base/arguments.h"
#include "dipu/backend/base/identity.h"
#include "dipu/backend/fallback/compound.h"
#include "dipu/backend/graphs/prediction.h"
#include "dipu/backend/graphs/session.h"
#include "dipu/backend/launch/launch.h"
#include "dipu/backend/memory/allocator_bridge.h"
#include "dipu/backend/memory/storage.h"
#include "dipu/core/support/text.h"

namespace dipu::backend {
namespace {

bool returns_tensors(const c10::FunctionSchema& schema) {
  return std::ranges::any_of(schema.returns(), [](const c10::Argument& result) {
    const c10::ArrayRef<c10::TypePtr> inner = result.type()->containedTypes();
    return (inner.empty() ? result.type() : inner.front())->kind() == c10::TypeKind::TensorType;
  });
}

// Whether the CPU needs the device's values, for a result or for the shape of one.
bool reads_back(const c10::OperatorHandle& op, const Stack& arguments) {
  const std::string& name = op.schema().name();
  if (name == "aten::index") {
    bool has_mask = false;
    for_each_tensor(arguments[1], [&](const Tensor& index) {
      has_mask |= index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
    });
    return has_mask;
  }
  if (name == "aten::repeat_interleave") {
    return NamedArguments(op, arguments)["output_size"].isNone();
  }
  return op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape) ||
         (!op.schema().returns().empty() && !returns_tensors(op.schema()));
}

void check_capturable(const c10::OperatorHandle& op, const Stream& stream, const Stack& arguments) {
  if (reads_back(op, arguments)) {
    recorder().refuse(stream,
                      concat(op.operator_name(), ", for which the CPU must read a tensor,"));
  }
  for (const IValue& argument : arguments) {
    for_each_tensor(argument, [&](const Tensor& tensor) {
      if (!is_compound(tensor)) return;
      recorder().refuse(stream,
                        concat(op.operator_name(), " of a sparse, nested or quantized tensor"));
    });
  }
}

bool is_dropout_off(const c10::OperatorHandle& op, const Stack& arguments) {
  const NamedArguments named(op, arguments);
  const auto is = [&](const char* name, double value) {
    return named[name].isDouble() && named[name].toDouble() == value;
  };
  return is("dropout_p", 0) || (named["train"].isBool() && !named["train"].toBool()) ||
         (op.schema().name() == "aten::dropout" && (is("p", 0) || is("p", 1)));
}

std::optional<CapturedDraw> draw_for(const c10::OperatorHandle& op, const Stream& stream,
                                     const Stack& arguments) {
  const ArgumentRoles roles(op.schema());
  const at::Generator& usual = default_generator(label_of(stream.device()).index());
  for (size_t i = 0; i < roles.size(); ++i) {
    if (!roles[i].is_generator) continue;
    const auto given = arguments[i].toOptional<at::Generator>();
    return capture_draw(stream, given && given->defined() ? *given : usual);
  }
  const bool draws = op.hasTag(at::Tag::nondeterministic_seeded) && !is_dropout_off(op, arguments);
  return draws ? std::optional(capture_draw(stream, usual)) : std::nullopt;
}

// The results of an op that only changes its arguments in place. None for any other op.
std::optional<Stack> results_in_place(const c10::FunctionSchema& schema, const Stack& arguments) {
  if (has_out_arguments(schema) || schema.returns().size() > 1) return std::nullopt;
  if (schema.returns().empty()) return Stack();
  const c10::AliasInfo* result = schema.returns().front().alias_info();
  const c10::AliasInfo* first = arguments.empty() ? nullptr : schema.arguments()[0].alias_info();
  if (result == nullptr || first == nullptr || *result != *first) return std::nullopt;
  return Stack{arguments.front()};
}

// The structured op whose `out=` overload this thread is about to call, with its results sized.
thread_local std::string_view planned_op;

bool has_usable_out_form(const c10::OperatorHandle& op) {
  // Their `out=` forms resize the result twice, and warn about it.
  if (op.schema().name() == "aten::mse_loss" || op.schema().name() == "aten::smooth_l1_loss") {
    return false;
  }
  return op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional) &&
         op.hasKernelForDispatchKey(DispatchKey::CPU) && !has_out_arguments(op.schema());
}

// Outside pointwise ops, kernels decline an `out` that is an input, so the in-place form must stay.
bool stays_in_place(const c10::OperatorHandle& op) {
  const std::string& name = op.schema().name();
  if (!name.ends_with('_') || op.hasTag(at::Tag::pointwise) || !has_usable_out_form(op))
    return false;
  // Some, such as `le_`, leave the tag to their functional form.
  const auto functional = c10::Dispatcher::singleton().findSchema(
      {name.substr(0, name.size() - 1), op.schema().overload_name()});
  return !functional || !functional->hasTag(at::Tag::pointwise);
}

// The composite kernel of a structured op runs its meta function, allocates the results, and calls
// the `out=` overload. A backend that no wheel has kernels for gets that kernel.
void capture_out_form(const c10::OperatorHandle& op, Stack& stack) {
  struct Planning {
    std::string_view outer = planned_op;
    ~Planning() { planned_op = outer; }
  } const planning;
  planned_op = op.schema().name();
  if (planned_op.ends_with('_')) planned_op.remove_suffix(1);
  op.getComputedKernelForDispatchKey(DispatchKey::PrivateUse3).callBoxed(op, dense_keys(), &stack);
}

Prediction results_of(const c10::OperatorHandle& op, Stream& stream, const Stack& arguments) {
  const c10::FunctionSchema& schema = op.schema();
  if (schema.name() == planned_op && has_out_arguments(schema)) {
    return {.results = torch::jit::last(arguments, schema.returns().size()).vec()};
  }
  if (stays_in_place(op)) return predict(op, stream, arguments);  // For the op's checks.
  if (auto results = results_in_place(schema, arguments)) return {.results = std::move(*results)};
  return predict(op, stream, arguments);
}

void add_copy(const Stream& stream, const Tensor& to, const Tensor& from) {
  add_call(stream,
           make_call(copy_op(), {to, from, /*non_blocking=*/true}, {}, pool_of_capture(stream)));
}

Tensor bytes_at(const void* address, size_t bytes, c10::Device device) {
  c10::DataPtr memory(const_cast<void*>(address), device);
  return contiguous_over({c10::Storage::use_byte_size_t(), bytes, std::move(memory)}, at::kByte,
                         {static_cast<int64_t>(bytes)});
}

}  // namespace

void GraphRecorder::record_call(const c10::OperatorHandle& op, Stream& stream, Stack& stack,
                                Overload overload) {
  const size_t count = op.schema().arguments().size();
  Stack arguments = torch::jit::last(stack, count).vec();
  check_capturable(op, stream, arguments);
  const PlainDispatch plain;
  const c10::DeviceGuard current(label_of(stream.device()));
  if (overload == Overload::kAny && has_usable_out_form(op) && !stays_in_place(op) &&
      !has_wrong_meta_function(op)) {
    return capture_out_form(op, stack);
  }

  const Prediction prediction = results_of(op, stream, arguments);
  const std::optional<CapturedDraw> random = draw_for(op, stream, arguments);
  for (IValue& argument : arguments) {
    // CUDA passes a CPU tensor's number to the kernel, so a graph keeps the one that it captured.
    convert_tensors(argument, [](const Tensor& tensor) {
      const bool may_change = tensor.is_cpu() && !tensor.unsafeGetTensorImpl()->is_wrapped_number();
      return may_change ? tensor.clone() : tensor;
    });
  }
  RecordedCall call = make_call(op, arguments, prediction.allocated, pool_of_capture(stream));
  call.random = random;
  add_call(stream, std::move(call));
  torch::jit::drop(stack, count);
  stack.insert(stack.end(), prediction.results.begin(), prediction.results.end());
}

bool GraphRecorder::try_record_copy(const Tensor& to, const Tensor& from, bool non_blocking) {
  const Stream* stream = nullptr;
  for (const Tensor* side : {&to, &from}) {
    if (side->is_cpu()) continue;
    const Stream& own = current_stream_at(side->device().index());
    if (is_capturing(own)) stream = &own;
  }
  if (stream == nullptr) return false;
  at::expand_inplace(to, from);  // Raises if the sizes do not agree.
  if (to.numel() == 0) return true;
  if (to.is_cpu() || from.is_cpu()) {
    if (!non_blocking || !is_pinned((to.is_cpu() ? to : from).storage().data())) {
      fail_capture(*stream,
                   "Cannot copy between CPU and CUDA tensors during CUDA graph capture unless the "
                   "CPU tensor is pinned and the copy has non_blocking=True.");
    }
  } else if (to.device() != from.device()) {
    refuse(*stream, "A copy between two devices");
  }
  if (is_compound(to) || is_compound(from)) refuse(*stream, "A quantized copy");
  add_copy(*stream, to, from);
  return true;
}

void GraphRecorder::record_move(Stream& stream, const c10::StorageImpl& storage, void* memory,
                                size_t bytes) {
  if (pool_of(storage) != pool_of_capture(stream)) {
    refuse(stream, "Resizing a tensor that was made before the capture");
  }
  add_copy(stream, bytes_at(memory, bytes, storage.device()),
           bytes_at(storage.data(), bytes, storage.device()));
}

}  // namespace dipu::backend
