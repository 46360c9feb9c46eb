#include "dipu/backend/kernels/lists.h"

#include <deque>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/kernels/call.h"
#include "dipu/backend/kernels/forms.h"
#include "dipu/backend/kernels/operands.h"

namespace dipu::backend {

using enum ListArgument::Kind;

Stack boxed(ListArguments arguments) {
  Stack stack;
  for (const auto& [kind, tensors, numbers, single] : arguments) {
    stack.push_back(kind == kSingle ? single : kind == kTensors ? c10::IValue(tensors) : numbers);
  }
  return stack;
}

// Some neighbouring places of every list.
struct ListPlanner::Slice {
  size_t first;
  size_t count;

  template <typename Item>
  [[nodiscard]] at::ArrayRef<Item> of(at::ArrayRef<Item> items) const {
    return items.empty() ? items : items.slice(first, count);
  }

  [[nodiscard]] Stack boxed(ListArguments arguments) const {
    std::vector<ListArgument> parts(arguments.begin(), arguments.end());
    for (ListArgument& part : parts) {
      part.tensors = of(part.tensors);
      part.numbers = of(part.numbers);
    }
    return backend::boxed(parts);
  }
};

ListPlanner::ListPlanner(const VendorKernel& kernel, const c10::OperatorHandle& op, Form form,
                         ListOp rule)
    : Planner(kernel, op, form),
      rule_(rule),
      dtype_place_(op.schema().argumentIndexWithName("dtype")),
      limit_(form == Form::kInPlace ? kernel->in_place_list_limit : kernel->list_limit),
      counts_versions_(form == Form::kInPlace && !rule.is_optimizer_step &&
                       !op.hasKernelForDispatchKey(c10::DispatchKey::ADInplaceOrView)) {
  if (limit_ == 0) limit_ = SIZE_MAX;
}

bool ListPlanner::try_run(Stack& stack) const {
  std::deque<std::vector<Tensor>> tensor_lists;
  std::deque<std::vector<at::Scalar>> number_lists;
  std::vector<ListArgument> arguments;
  for (const c10::IValue& value : arguments_on(stack)) {
    if (value.isTensorList()) {
      arguments.emplace_back(at::TensorList(tensor_lists.emplace_back(value.toTensorVector())));
    } else if (value.isList()) {
      std::vector<at::Scalar>& numbers = number_lists.emplace_back();
      for (const c10::IValue& item : value.toListRef()) numbers.push_back(item.toScalar());
      arguments.emplace_back(at::ArrayRef(numbers));
    } else {
      arguments.emplace_back(value);
    }
  }
  std::vector<Tensor> results;
  if (!try_run(arguments, results)) return false;
  torch::jit::drop(stack, arguments.size());
  if (form == Form::kFunctional) stack.emplace_back(std::move(results));
  return true;
}

bool ListPlanner::try_run(ListArguments arguments, std::vector<Tensor>& results) const {
  if (!lists_qualify(rule_, roles, arguments)) return false;
  const at::TensorList leaders = arguments[0].tensors;
  Stream& stream = current_stream_at(leaders[0].device().index());
  const std::optional<at::ScalarType> dtype = result_dtype(arguments);
  if (!dtype || !kernel.works_on(stream.device())) return false;

  if (form == Form::kFunctional) results.reserve(leaders.size());
  size_t done = 0;
  while (done < leaders.size()) {
    const Slice slice{done, std::min(leaders.size() - done, limit_)};
    for (const Tensor& model : form == Form::kFunctional ? slice.of(leaders) : at::TensorList()) {
      results.push_back(rule_.reduces ? new_tensor(stream, *dtype, {})
                                      : new_tensor(stream, *dtype, model.sizes(), model.strides()));
    }
    if (!run_slice(stream, arguments, slice, slice.of(at::TensorList(results)))) break;
    done += slice.count;
  }
  if (form == Form::kFunctional) results.resize(done);
  if (done > 0 && done < leaders.size())
    run_rest(arguments, {done, leaders.size() - done}, results);
  return done > 0;
}

std::optional<at::ScalarType> ListPlanner::result_dtype(ListArguments arguments) const {
  const at::ScalarType own = arguments[0].tensors[0].scalar_type();
  if (!dtype_place_ || arguments[*dtype_place_].single.isNone()) return own;
  const at::ScalarType asked = arguments[*dtype_place_].single.toScalarType();
  if (asked == own || (asked == at::kFloat && c10::isReducedFloatingType(own))) return asked;
  return std::nullopt;
}

bool ListPlanner::run_slice(Stream& stream, ListArguments arguments, Slice slice,
                            at::TensorList results) const {
  const auto run = [&] {
    const size_t result_count = kernel.op().schema().returns().size();
    KernelCall call(kernel.listed(), stream, arguments.size(), result_count);
    for (size_t i = 0; i < arguments.size(); ++i) {
      const auto& [kind, tensors, numbers, single] = arguments[i];
      call.argument(i) = kind == kSingle    ? call.describe(single, false)
                         : kind == kNumbers ? call.describe(slice.of(numbers))
                                            : call.describe(slice.of(tensors), roles[i].is_written);
    }
    if (result_count > 0) {
      call.result(0) = results.empty() ? call.argument(0) : call.describe(results, true);
    }
    return call.run(kernel->run, op);
  };
  if (!launch_kernel(op, stream, [&] { return slice.boxed(arguments); }, run)) return false;
  if (!counts_versions_) return true;
  for (const Tensor& written : slice.of(arguments[0].tensors)) {
    written.unsafeGetTensorImpl()->bump_version();
  }
  return true;
}

// The vendor has declined part of the lists. It will again, and then nothing has been done.
void ListPlanner::run_rest(ListArguments arguments, Slice rest,
                           std::vector<Tensor>& results) const {
  Stack stack = rest.boxed(arguments);
  op.redispatchBoxed(dense_keys(), &stack);
  if (form != Form::kFunctional) return;
  for (const c10::IValue& result : stack[0].toListRef()) results.push_back(result.toTensor());
}

Planners list_planners(const VendorKernel& kernel) {
  const std::optional<ListOp> rule = list_op_of(kernel.op().schema());
  if (!rule) return {};
  Planners planners = planners_for_forms<ListPlanner>(kernel, kernel.op(), *rule);
  // PyTorch makes these of the functional form and copies.
  std::erase_if(planners, [](const auto& planner) { return planner->form == Form::kOut; });
  return planners;
}

}  // namespace dipu::backend
