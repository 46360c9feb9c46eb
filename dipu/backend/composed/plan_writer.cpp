#include "dipu/backend/composed/plan_writer.h"

#include <ATen/ScalarOps.h>

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/base/registrar.h"
#include "dipu/backend/kernels/vendor_kernel.h"
#include "dipu/backend/launch/composition.h"

namespace dipu::backend {
namespace {

// PyTorch registers nothing for this key, and no tensor has it. It lies above autograd's.
constexpr DispatchKey kWritingKey = DispatchKey::DeferredInit;

thread_local PlanWriter* current_writer = nullptr;

const Tensor& placeholder() {
  static const auto* const tensor =
      new Tensor(at::detail::scalar_tensor_static(0, at::kByte, at::kCPU));
  return *tensor;
}

bool is_number(const Tensor& tensor) { return tensor.unsafeGetTensorImpl()->is_wrapped_number(); }

int64_t first_byte_of(const Tensor& tensor) {
  return tensor.storage_offset() * tensor.element_size();
}

TensorSource source_in(size_t slot, int64_t slots_first_byte, const Tensor& tensor) {
  return {.slot = slot,
          .dtype = tensor.scalar_type(),
          .byte_offset = first_byte_of(tensor) - slots_first_byte,
          .sizes = at::DimVector(tensor.sizes()),
          .strides = at::DimVector(tensor.strides())};
}

// A tensor that Python has seen would take the GIL whenever a replay copies it.
Tensor private_copy(const Tensor& constant) {
  Tensor copy = constant.clone();
  if (is_number(constant)) copy.unsafeGetTensorImpl()->set_wrapped_number(true);
  return copy;
}

bool gives_values_to_python(const c10::OperatorHandle& op, c10::ArrayRef<IValue> arguments) {
  if (op.schema().name() == "aten::index") {
    bool has_mask = false;
    for_each_tensor(arguments[1], [&](const Tensor& index) {
      has_mask |= index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
    });
    return has_mask;
  }
  return op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape);
}

}  // namespace

void PlanWriter::install() {
  Registrar().add_fallback(kWritingKey, torch::CppFunction::makeFromBoxedFunction<intercept>());
}

PlanWriter::PlanWriter(const PlanInputs& inputs)
    : inputs_(&inputs), outer_(std::exchange(current_writer, this)), hooked_(kWritingKey) {
  for (const Tensor& input : inputs.tensors) add_slot(input, first_byte_of(input));
}

PlanWriter::~PlanWriter() { current_writer = outer_; }

bool PlanWriter::is_active() { return current_writer != nullptr; }

void PlanWriter::offer(const c10::OperatorHandle& op, std::shared_ptr<const Plan> plan,
                       PlanInputs inputs) {
  current_writer->offer_ = {op, std::move(plan), std::move(inputs)};
}

void PlanWriter::intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  if (current_writer != nullptr && current_writer->is_a_call(op, *stack)) {
    return current_writer->run_and_write(op, *stack);
  }
  // The key stays on, so the ops that this one calls come here in turn.
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kWritingKey),
                     stack);
}

bool PlanWriter::is_a_call(const c10::OperatorHandle& op, const Stack& stack) const {
  const c10::FunctionSchema& schema = op.schema();
  const std::string& name = schema.name();
  if (name.starts_with("prims::") || returns_a_view(schema) || name == "aten::_unsafe_view" ||
      name.starts_with("aten::empty") || name.starts_with("aten::new_empty") ||
      op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd)) {
    return false;
  }
  // PyTorch's own kernels for these only allocate and call `copy_`.
  static const bool has_own_copies =
      has_kernel_for("aten::_to_copy") || has_kernel_for("aten::clone");
  if ((name == "aten::_to_copy" || name == "aten::clone") && !has_own_copies) return false;
  if (!op.hasTag(at::Tag::inplace_view)) return true;
  const Tensor& changed = torch::jit::peek(stack, 0, schema.arguments().size()).toTensor();
  return input_slot_of(changed).has_value();
}

void PlanWriter::run_and_write(const c10::OperatorHandle& op, Stack& stack) {
  const c10::impl::ExcludeDispatchKeyGuard unhooked(kWritingKey);
  const ArgumentRoles roles(op.schema());
  const size_t first = stack.size() - roles.size();
  const c10::ArrayRef<IValue> arguments = torch::jit::last(stack, roles.size());
  PlannedCall call{.op = op, .arguments = describe(arguments)};
  reads_values_ |= gives_values_to_python(op, arguments);
  bool is_seen_outside = op.hasTag(at::Tag::nondeterministic_seeded);
  std::vector<Tensor> given;
  for (size_t i = 0; i < roles.size(); ++i) {
    is_seen_outside |= roles[i].is_generator;
    for_each_tensor(arguments[i], [&](const Tensor& tensor) {
      given.push_back(tensor);
      is_seen_outside |= roles.writes(i, arguments) && !op.hasTag(at::Tag::inplace_view) &&
                         slot_of(tensor).value_or(SIZE_MAX) < inputs_->tensors.size();
    });
  }
  unclaimed_ = call.arguments.allocations;
  offer_.reset();
  op.callBoxed(stack);
  unclaimed_.clear();
  if (is_seen_outside) this_composition.may_give_up = false;
  plan_.parts.push_back(op);
  const std::optional<Offer> offer = std::exchange(offer_, std::nullopt);
  if (offer && try_inline(*offer, call, given, c10::ArrayRef(stack).slice(first))) return;

  for (size_t i = first; i < stack.size(); ++i) {
    reads_values_ |= !holds_tensors(stack[i]) && !stack[i].isNone();
    for_each_tensor(stack[i], [&](const Tensor& result) {
      call.results.push_back(
          slot_of(result) ? std::nullopt : std::optional(add_slot(result, first_byte_of(result))));
    });
  }
  plan_.calls.push_back(std::move(call));
}

std::optional<size_t> PlanWriter::input_slot_of(const Tensor& tensor) const {
  const auto& inputs = inputs_->tensors;
  const auto* found =
      std::ranges::find_if(inputs, [&](const Tensor& each) { return each.is_same(tensor); });
  return found != inputs.end() ? std::optional<size_t>(found - inputs.begin()) : std::nullopt;
}

std::optional<size_t> PlanWriter::slot_of(const Tensor& tensor) const {
  const auto found = slot_by_storage_.find(tensor.storage().unsafeGetStorageImpl());
  return found != slot_by_storage_.end() ? std::optional(found->second) : std::nullopt;
}

const TensorSource& PlanWriter::add_slot(const Tensor& tensor, int64_t first_byte) {
  const size_t slot = slots_.size();
  slot_by_storage_.emplace(tensor.storage().unsafeGetStorageImpl(), slot);
  slots_.push_back({tensor.storage().getWeakStorageImpl(), source_in(slot, first_byte, tensor),
                    first_byte_of(tensor), plan_.calls.size()});
  return slots_.back().first;
}

PlannedValues PlanWriter::describe(c10::ArrayRef<IValue> values) {
  PlannedValues planned{.allocations = std::exchange(unclaimed_, {}), .values = values.vec()};
  const auto source_of = [&](const Tensor& tensor) -> TensorSource {
    if (const auto input = input_slot_of(tensor)) return {.slot = *input};
    std::optional<size_t> place = slot_of(tensor);
    if (!place && tensor.is_cpu()) return {.constant = private_copy(tensor)};
    if (!place) {
      place = slots_.size();
      planned.allocations.push_back({add_slot(tensor, 0), tensor.storage().nbytes()});
    }
    Slot& slot = slots_[*place];
    slot.last_call = plan_.calls.size();
    TensorSource source = source_in(*place, slot.first_byte, tensor);
    source.is_view = *place < inputs_->tensors.size() || source.byte_offset != 0 ||
                     source.dtype != slot.first.dtype || source.sizes != slot.first.sizes ||
                     source.strides != slot.first.strides;
    return source;
  };
  for (IValue& value : planned.values) {
    if (value.isList()) value = value.toList().copy();
    convert_tensors(value, [&](Tensor&& tensor) {
      planned.tensors.push_back(source_of(tensor));
      return placeholder();
    });
  }
  return planned;
}

std::optional<Plan> PlanWriter::finish(const Stack& results) {
  if (reads_values_) return std::nullopt;
  const c10::impl::ExcludeDispatchKeyGuard unhooked(kWritingKey);
  plan_.results = describe(results);
  plan_.slot_count = slots_.size();
  for (size_t slot = inputs_->tensors.size(); slot < slots_.size(); ++slot) {
    const size_t last = slots_[slot].last_call;
    if (last < plan_.calls.size()) plan_.calls[last].last_uses.push_back(slot);
  }
  return std::move(plan_);
}

}  // namespace dipu::backend
