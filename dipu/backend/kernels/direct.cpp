#include "dipu/backend/kernels/direct.h"

#include <ATen/MemoryOverlap.h>

#include "dipu/backend/kernels/call.h"
#include "dipu/backend/kernels/forms.h"
#include "dipu/backend/kernels/operands.h"

namespace dipu::backend {
namespace {

using c10::TypeKind;

std::optional<size_t> argument_returned_as(const c10::FunctionSchema& schema,
                                           const c10::Argument& result) {
  for (size_t i = 0; result.alias_info() != nullptr && i < schema.arguments().size(); ++i) {
    const c10::AliasInfo* alias = schema.arguments()[i].alias_info();
    if (alias != nullptr && alias->beforeSets() == result.alias_info()->beforeSets()) return i;
  }
  return std::nullopt;
}

// None if the kernel wrote no number of the schema's type.
IValue number_in(const DipuValue& value, TypeKind type) {
  const bool is_any = type == TypeKind::NumberType;
  if (value.kind == DIPU_VALUE_BOOL && (is_any || type == TypeKind::BoolType)) {
    return value.integer != 0;
  }
  if (value.kind == DIPU_VALUE_INTEGER && (is_any || type == TypeKind::IntType)) {
    return value.integer;
  }
  if (value.kind == DIPU_VALUE_REAL && (is_any || type == TypeKind::FloatType)) return value.real;
  if (value.kind == DIPU_VALUE_COMPLEX && is_any) {
    return c10::complex<double>(value.parts[0], value.parts[1]);
  }
  return {};
}

bool writes_an_element_twice(const ArgumentRoles& roles, c10::ArrayRef<IValue> arguments) {
  bool does = false;
  for (size_t i = 0; i < roles.size(); ++i) {
    if (!roles[i].is_written) continue;
    for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      does |= at::has_internal_overlap(tensor) == at::MemOverlap::Yes;
    });
  }
  return does;
}

}  // namespace

DirectPlanner::DirectPlanner(const VendorKernel& kernel, const c10::OperatorHandle& op, Form form)
    : Planner(kernel, op, form) {
  for (const c10::Argument& result : op.schema().returns()) {
    returned_arguments_.push_back(argument_returned_as(op.schema(), result));
  }
}

bool DirectPlanner::can_serve(const c10::FunctionSchema& schema) {
  return std::ranges::all_of(schema.returns(), [](const c10::Argument& result) {
    const TypeKind type = result.type()->kind();
    if (type == TypeKind::TensorType) {
      return result.alias_info() == nullptr || result.alias_info()->isWrite();
    }
    return type == TypeKind::BoolType || type == TypeKind::IntType || type == TypeKind::FloatType ||
           type == TypeKind::NumberType;
  });
}

std::optional<DirectPlanner::Outcome> DirectPlanner::call(c10::ArrayRef<IValue> arguments) const {
  Stream* stream = stream_for(kernel, op, roles, arguments);
  if (stream == nullptr || writes_an_element_twice(roles, arguments)) return std::nullopt;
  const std::vector<c10::Argument>& returns = op.schema().returns();
  Results tensors(returns.size() + (kernel->backward != nullptr ? DIPU_STATE_RESULTS : 0));
  Outcome outcome;
  const auto run = [&] {
    KernelCall call(kernel.listed(), *stream, arguments.size(), returns.size());
    call.describe_arguments(arguments, roles);
    for (size_t i = 0; i < returns.size(); ++i) {
      const std::optional<size_t> argument = returned_arguments_[i];
      if (!argument) continue;
      tensors[i] = arguments[*argument].toTensor();
      call.result(i) = call.argument(*argument);
    }
    call.allow_allocation(tensors);
    if (!call.run(kernel->run, op)) return false;
    for (size_t i = 0; i < tensors.size(); ++i) {
      const TypeKind type = i < returns.size() ? returns[i].type()->kind() : TypeKind::TensorType;
      // Of several tensors, some may not be wanted.
      const bool is_tensor =
          type == TypeKind::TensorType && (tensors[i].defined() || returns.size() > 1 || i > 0);
      outcome.results.push_back(is_tensor ? std::move(tensors[i])
                                          : number_in(call.result(i), type));
      TORCH_CHECK(!outcome.results.back().isNone(), "The kernel of vendor ", vendor()->name,
                  " for ", op.operator_name(), " gave no result ", i,
                  ". It must call `allocate_result` for a tensor, and write a number itself.");
    }
    outcome.draw = call.draw;
    return true;
  };
  if (!launch_kernel(op, *stream, [&] { return arguments; }, run)) return std::nullopt;
  return outcome;
}

bool DirectPlanner::try_run(torch::jit::Stack& stack) const {
  std::optional<Outcome> outcome = call(arguments_on(stack));
  if (!outcome) return false;
  outcome->results.resize(returned_arguments_.size());
  return finish(stack, outcome->results);
}

Planners direct_planners(const VendorKernel& kernel) {
  Planners planners;
  if (DirectPlanner::can_serve(kernel.op().schema())) {
    const Form form = forms_of(kernel.op()).front().second;
    planners.push_back(std::make_unique<DirectPlanner>(kernel, kernel.op(), form));
  }
  return planners;
}

}  // namespace dipu::backend
