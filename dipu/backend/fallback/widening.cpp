#include "dipu/backend/fallback/widening.h"

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/fallback/compound.h"
#include "dipu/backend/fallback/pointer_index.h"

namespace dipu::backend {
namespace {

struct Widening {
  Tensor narrow;
  Tensor wide;
  bool is_written;
};

at::ScalarType widened_dtype(at::ScalarType dtype, at::ScalarType wide) {
  if (!is_narrow(dtype) && dtype != at::kFloat && dtype != at::kComplexFloat) return dtype;
  return c10::isComplexType(dtype) ? c10::toComplexType(wide) : wide;
}

// `to` refuses a nested tensor that is not contiguous.
Tensor converted(const Tensor& tensor, at::ScalarType dtype) {
  if (!tensor.is_nested() || tensor.scalar_type() == dtype) return tensor.to(dtype);
  return assemble(tensor, {parts_of(tensor).back().to(dtype)});
}

// Beside integers, a Python float takes the default dtype, which may be narrow.
Tensor widened_argument(const Tensor& tensor, at::ScalarType wide) {
  const bool is_python_float =
      tensor.unsafeGetTensorImpl()->is_wrapped_number() && tensor.scalar_type() == at::kDouble;
  return is_python_float ? tensor.to(wide, /*non_blocking=*/false, /*copy=*/true)
                         : widened(tensor, wide);
}

Tensor rounded(const Tensor& result, const Widths& widths) {
  if (c10::toRealValueType(result.scalar_type()) != widths.wide) return result;
  // CUDA's transforms of bfloat16 give complex64, even in releases that have a narrower dtype.
  if (result.is_complex() && widths.result == at::kBFloat16) return result.to(at::kComplexFloat);
  return converted(result, result.is_complex() ? c10::toComplexType(widths.result) : widths.result);
}

void write_back(const Tensor& narrow, const Tensor& wide) {
  if (narrow.is_nested()) {
    parts_of(narrow).back().copy_(parts_of(wide).back());
    return;
  }
  if (narrow.is_sparse() && narrow.sizes() == wide.sizes() &&
      narrow._indices().equal(wide._indices())) {
    narrow._values().copy_(wide._values());  // The program may hold a view of them.
    narrow._coalesced_(wide.is_coalesced());
    return;
  }
  if (narrow.layout() != at::kStrided) {
    narrow.resize_as_sparse_(wide.to(narrow.scalar_type()));
  } else if (narrow.sizes() != wide.sizes()) {
    narrow.resize_(wide.sizes());  // The kernel has given any warning that this deserves.
    if (wide.is_non_overlapping_and_dense()) narrow.as_strided_(wide.sizes(), wide.strides());
  }
  narrow.copy_(wide);
}

}  // namespace

Tensor without_repeats(Tensor tensor) {
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.stride(dim) == 0 && tensor.size(dim) > 1) tensor = tensor.narrow(dim, 0, 1);
  }
  return tensor;
}

Tensor widened(const Tensor& tensor, at::ScalarType wide) {
  const at::ScalarType dtype = widened_dtype(tensor.scalar_type(), wide);
  if (dtype == tensor.scalar_type()) return tensor;
  if (is_compound(tensor) || tensor.is_non_overlapping_and_dense()) return converted(tensor, dtype);
  const Tensor distinct = without_repeats(tensor);
  return distinct.is_same(tensor) ? tensor.to(dtype) : distinct.to(dtype).expand(tensor.sizes());
}

void run_widened(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                 c10::function_ref<void()> kernel, const Widths& widths) {
  const ArgumentRoles roles(op.schema());
  const size_t first = stack.size() - roles.size();
  std::vector<Widening> widenings;
  PointerIndex index;  // Of both sides.

  for (size_t i = 0; i < roles.size(); ++i) {
    c10::IValue& argument = stack[first + i];
    if (names_dtype(op.schema().arguments()[i], argument)) {
      argument = widened_dtype(argument.toScalarType(), widths.wide);
    }
    convert_tensors(argument, [&](Tensor&& tensor) {
      const size_t place = index.find(tensor.unsafeGetTensorImpl()).value_or(widenings.size());
      if (place == widenings.size()) {
        widenings.push_back({tensor, widened_argument(tensor, widths.wide), false});
        index.add(tensor.unsafeGetTensorImpl(), place);
        index.add(widenings.back().wide.unsafeGetTensorImpl(), place);
      }
      widenings[place].is_written |= roles.writes(i, torch::jit::last(stack, roles.size()));
      return widenings[place].wide;
    });
  }

  kernel();

  for (const auto& [narrow, wide, is_written] : widenings) {
    if (is_written && !wide.is_same(narrow)) write_back(narrow, wide);
  }
  for (size_t i = first; i < stack.size(); ++i) {
    convert_tensors(stack[i], [&](Tensor&& result) {
      if (const auto known = index.find(result.unsafeGetTensorImpl())) {
        return widenings[*known].narrow;
      }
      return i - first < widths.rounded_results ? rounded(result, widths) : result;
    });
  }
}

}  // namespace dipu::backend
