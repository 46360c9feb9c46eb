#include <algorithm>
#include <array>

#include "dipu/backend/adapters/kernel_support.h"
#include "dipu/backend/base/arguments.h"
#include "dipu/backend/graphs/recording.h"

namespace dipu::backend {
namespace {

// Their results do not show in which dtype they compare.
constexpr auto kComparisons = std::to_array<std::string_view>(
    {"aten::eq", "aten::ne", "aten::lt", "aten::le", "aten::gt", "aten::ge", "aten::isin",
     "aten::searchsorted", "aten::bucketize"});

bool holds_integers(const Tensor& tensor) {
  return c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/true);
}

bool is_python_number(const Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->is_wrapped_number();
}

// Whether it takes part in promotion.
bool is_promoted(const c10::Argument& argument) {
  return !argument.is_out() && argument.name() != "condition" && argument.name() != "sorter";
}

std::vector<Tensor> tensor_results_of(const RecordedCall& call) {
  std::vector<Tensor> results;
  const auto keep = [&](const Tensor& tensor) { results.push_back(tensor); };
  for (const IValue& result : call.results) for_each_tensor(result, keep);
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    if (call.op.schema().arguments()[i].is_out()) for_each_tensor(call.arguments[i], keep);
  }
  return results;
}

bool has_default_dtype(const RecordedCall& call, const Tensor& result) {
  return c10::toRealValueType(result.scalar_type()) == call.default_dtype;
}

bool computes_in_default_dtype(const RecordedCall& call, const std::vector<Tensor>& results) {
  const c10::FunctionSchema& schema = call.op.schema();
  bool has_fractional_tensor = false;
  bool has_fractional_number = false;
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    if (!is_promoted(schema.arguments()[i])) continue;
    const IValue& value = call.arguments[i];
    has_fractional_number |= value.isDouble() || value.isComplexDouble();
    for_each_tensor(value, [&](const Tensor& tensor) {
      if (holds_integers(tensor)) return;
      (is_python_number(tensor) ? has_fractional_number : has_fractional_tensor) = true;
    });
  }
  if (has_fractional_tensor || results.empty()) return false;
  if (std::ranges::count(kComparisons, schema.name()) > 0) return has_fractional_number;
  if (holds_integers(results.front())) return false;
  return has_fractional_number || has_default_dtype(call, results.front());
}

}  // namespace

void promote_as_captured(const RecordedCall& call, Stack& arguments) {
  const c10::FunctionSchema& schema = call.op.schema();
  if (!schema.name().starts_with("aten::")) return;
  if (!NamedArguments(call.op, arguments)["dtype"].isNone()) return;
  const std::vector<Tensor> results = tensor_results_of(call);
  const std::optional<int> dtype = schema.argumentIndexWithName("dtype");
  if (dtype && schema.argumentIndexWithName("device") && results.size() == 1) {
    arguments[*dtype] = results.front().scalar_type();  // A factory that was left to choose.
    return;
  }
  // Such an op is a call for each place in its lists, and their dtypes may differ.
  const bool is_foreach = schema.name().starts_with("aten::_foreach_");
  if (!is_foreach && !computes_in_default_dtype(call, results)) return;

  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!is_promoted(schema.arguments()[i]) || (is_foreach && !arguments[i].isList())) continue;
    size_t next = 0;
    convert_tensors(arguments[i], [&](const Tensor& tensor) {
      const size_t place = next++;
      const bool is_due =
          !is_foreach || (place < results.size() && has_default_dtype(call, results[place]));
      return is_due && holds_integers(tensor) && !is_python_number(tensor)
                 ? tensor.to(call.default_dtype)
                 : tensor;
    });
  }
}

}  // namespace dipu::backend
