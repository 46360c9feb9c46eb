#include "dipu/backend/fallback/staging_plan.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/fallback/compound.h"
#include "dipu/backend/fallback/selection.h"

namespace dipu::backend {
namespace {

// In-place ops that do not look at the values that they replace.
constexpr auto kOverwritingOps = std::to_array<std::string_view>({
    "aten::bernoulli_",
    "aten::cauchy_",
    "aten::exponential_",
    "aten::fill_",
    "aten::geometric_",
    "aten::log_normal_",
    "aten::normal_",
    "aten::random_",
    "aten::uniform_",
    "aten::zero_",
});

// Its CPU kernel adds to `out`.
constexpr std::string_view kAccumulatingOp = "aten::_compute_linear_combination";

bool is_overwritten(const c10::FunctionSchema& schema, size_t argument, const at::Tensor& tensor) {
  // Another library's `out` may be anything. Some of ATen's kernels ignore
  // the strides of theirs, and the elements that they miss must not get the CPU's stale bytes.
  if (schema.arguments()[argument].is_out()) {
    return schema.name().starts_with("aten::") && schema.name() != kAccumulatingOp &&
           tensor.is_non_overlapping_and_dense();
  }
  return argument == 0 && std::ranges::count(kOverwritingOps, schema.name()) > 0;
}

// A tensor that is given twice has one mirror for both roles, so it takes no short cut.
bool is_plannable(const c10::IValue& value, c10::ArrayRef<c10::IValue> arguments) {
  if (!value.isTensor()) return false;
  const at::Tensor& tensor = value.toTensor();
  if (!tensor.defined() || tensor.is_cpu() || is_compound(tensor)) return false;
  int uses = 0;
  for (const c10::IValue& argument : arguments) {
    for_each_tensor(argument,
                    [&](const at::Tensor& each) { uses += each.is_same(tensor) ? 1 : 0; });
  }
  return uses == 1;
}

}  // namespace

Region region_of(const c10::TensorImpl& tensor) {
  const c10::IntArrayRef sizes = tensor.sizes();
  const c10::IntArrayRef strides = tensor.strides();
  return Region::of_view(tensor.storage_offset(), {sizes.data(), sizes.size()},
                         {strides.data(), strides.size()}, tensor.itemsize());
}

StagingPlan::StagingPlan(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments,
                         Lend on_cpu) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (is_plannable(arguments[i], arguments) &&
        is_overwritten(schema, i, arguments[i].toTensor())) {
      overwritten.push_back(arguments[i].toTensor().unsafeGetTensorImpl());
    }
  }
  if (!selects_by_index(schema) || !is_plannable(arguments[0], arguments)) return;
  if (auto regions = select_regions(schema, arguments, on_cpu)) {
    indexed = arguments[0].toTensor().unsafeGetTensorImpl();
    selected = std::move(*regions);
  } else {
    rewrites_other_elements = schema.name().ends_with('_');
  }
}

}  // namespace dipu::backend
