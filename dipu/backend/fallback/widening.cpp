#include "dipu/backend/fallback/widening.h"

#include <ATen/native/Resize.h>

#include "dipu/backend/fallback/arguments.h"
#include "dipu/backend/fallback/pointer_index.h"

namespace dipu::backend {
namespace {

using at::Tensor;

struct Widening {
  Tensor narrow;
  Tensor wide;
  bool is_written;
};

bool names_dtype(const c10::Argument& argument, const c10::IValue& value) {
  return value.isInt() && kind_of(argument.real_type()) == c10::TypeKind::ScalarTypeType;
}

// What the op was asked for by a dtype argument, or else its first narrow tensor's dtype.
at::ScalarType precision_of(const c10::FunctionSchema& schema,
                            c10::ArrayRef<c10::IValue> arguments) {
  std::optional<at::ScalarType> found;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (names_dtype(schema.arguments()[i], arguments[i])) return arguments[i].toScalarType();
    for_each_tensor(arguments[i], [&](const Tensor& tensor) {
      if (!found && is_narrow(tensor.scalar_type())) found = tensor.scalar_type();
    });
  }
  return found.value_or(at::kFloat);
}

Tensor rounded(Tensor result, at::ScalarType precision) {
  if (result.scalar_type() == at::kFloat) return result.to(c10::toRealValueType(precision));
  if (result.scalar_type() == at::kComplexFloat && precision != at::kBFloat16) {
    return result.to(at::kComplexHalf);
  }
  return result;
}

void write_back(const Widening& each) {
  if (each.narrow.layout() == at::kStrided) {
    at::native::resize_output(each.narrow, each.wide.sizes());
  } else {
    each.narrow.resize_as_sparse_(each.wide.to(each.narrow.scalar_type()));
  }
  each.narrow.copy_(each.wide);
}

// New results are rounded to `precision` if that is narrow.
void widen_around(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                  c10::function_ref<void()> kernel, at::ScalarType precision) {
  const ArgumentRoles roles(op.schema());
  const size_t first = stack.size() - roles.size();
  std::vector<Widening> widenings;
  PointerIndex index;  // Of both sides.

  for (size_t i = 0; i < roles.size(); ++i) {
    c10::IValue& argument = stack[first + i];
    if (names_dtype(op.schema().arguments()[i], argument) && is_narrow(argument.toScalarType())) {
      argument = c10::isComplexType(argument.toScalarType()) ? at::kComplexFloat : at::kFloat;
    }
    convert_tensors(argument, [&](Tensor&& tensor) {
      const size_t place = index.find(tensor.unsafeGetTensorImpl()).value_or(widenings.size());
      if (place == widenings.size()) {
        widenings.push_back({tensor, widened(tensor), false});
        index.add(tensor.unsafeGetTensorImpl(), place);
        index.add(widenings.back().wide.unsafeGetTensorImpl(), place);
      }
      widenings[place].is_written |= roles.writes(i, torch::jit::last(stack, roles.size()));
      return widenings[place].wide;
    });
  }

  kernel();

  for (const Widening& each : widenings) {
    if (each.is_written && !each.wide.is_same(each.narrow)) write_back(each);
  }
  for (size_t i = first; i < stack.size(); ++i) {
    convert_tensors(stack[i], [&](Tensor result) {
      if (const auto known = index.find(result.unsafeGetTensorImpl())) {
        return widenings[*known].narrow;
      }
      return is_narrow(precision) ? rounded(std::move(result), precision) : result;
    });
  }
}

}  // namespace

void run_widened(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                 c10::function_ref<void()> kernel) {
  widen_around(op, stack, kernel, at::kFloat);
}

void run_widened_and_round(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                           c10::function_ref<void()> kernel) {
  const c10::FunctionSchema& schema = op.schema();
  widen_around(op, stack, kernel,
               precision_of(schema, torch::jit::last(stack, schema.arguments().size())));
}

void run_or_widen(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                  c10::function_ref<void()> kernel) {
  const c10::SmallVector<c10::IValue, 8> before(stack.begin(), stack.end());
  try {
    kernel();
  } catch (const c10::NotImplementedError&) {
    stack.assign(before.begin(), before.end());
    run_widened_and_round(op, stack, kernel);
  }
}

}  // namespace dipu::backend
