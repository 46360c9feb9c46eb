#include "dipu/backend/kernels/list_rule.h"

#include <c10/core/InferenceMode.h>

#include <bit>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/kernels/operands.h"

namespace dipu::backend {
namespace {

constexpr auto kSteps = std::to_array<std::string_view>(
    {"aten::_fused_adagrad_", "aten::_fused_adam_", "aten::_fused_adamw_", "aten::_fused_sgd_"});
constexpr auto kReducing = std::to_array<std::string_view>({"max", "norm", "powsum"});
constexpr auto kKeepingIntegers = std::to_array<std::string_view>(
    {"abs", "add", "addcmul", "ceil", "clamp_max", "clamp_min", "floor", "max", "maximum",
     "minimum", "mul", "neg", "round", "sign", "sub", "trunc", "zero"});
constexpr auto kGivingFloats = std::to_array<std::string_view>(
    {"acos", "addcdiv",    "asin",  "atan",    "cos",    "cosh", "div",   "erf",   "erfc",
     "exp",  "expm1",      "frac",  "lerp",    "lgamma", "log",  "log10", "log1p", "log2",
     "pow",  "reciprocal", "rsqrt", "sigmoid", "sin",    "sinh", "sqrt",  "tan",   "tanh"});

bool has_usable_dtype(const ListOp& op, at::ScalarType dtype) {
  if (c10::isIntegralType(dtype, /*includeBool=*/false)) return op.keeps_integers;
  return is_real_floating(dtype);
}

// Whether a tensor that stands for a number leaves the results' dtype and sizes as they are.
bool is_harmless(const ListOp& op, const Tensor& number, at::TensorList leaders) {
  const Tensor& first = leaders[0];
  const bool is_real = number.is_floating_point()
                           ? first.is_floating_point()
                           : c10::isIntegralType(number.scalar_type(), /*includeBool=*/false);
  if (!is_real || !is_plain(number) || !(number.is_cpu() || number.device() == first.device())) {
    return false;
  }
  if (op.is_optimizer_step) return number.numel() == 1;
  // Between two tensors that have no dimensions, the wider dtype wins.
  const auto has_dimensions = [](const Tensor& each) { return each.dim() > 0; };
  return number.dim() == 0 &&
         (number.dtype() == first.dtype() || std::ranges::all_of(leaders, has_dimensions));
}

bool single_qualifies(const ListOp& op, const IValue& value, at::TensorList leaders) {
  if (value.isTensor()) {
    return !value.toTensor().defined() || is_harmless(op, value.toTensor(), leaders);
  }
  return value.isNone() || value.isInt() || (value.isDouble() && leaders[0].is_floating_point()) ||
         (value.isBool() && op.is_optimizer_step);
}

bool numbers_qualify(at::ArrayRef<at::Scalar> numbers, at::TensorList leaders) {
  const bool is_floating = leaders[0].is_floating_point();
  return numbers.size() == leaders.size() &&
         std::ranges::all_of(numbers, [&](const at::Scalar& each) {
           return each.type() == at::kLong || (is_floating && each.type() == at::kDouble);
         });
}

[[gnu::flatten]] bool tensors_qualify(const ListOp& op, at::TensorList tensors,
                                      at::TensorList leaders, bool are_written) {
  if (tensors.size() != leaders.size()) return tensors.empty() && op.is_optimizer_step;
  const c10::Device device = leaders[0].device();
  const caffe2::TypeMeta dtype = leaders[0].dtype();
  const bool refuses_inference = are_written && !c10::InferenceMode::is_enabled();
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    const bool qualifies =
        is_plain(tensor) && tensor.device() == device && tensor.dtype() == dtype &&
        (tensor.is_same(leaders[i]) ? tensor.is_non_overlapping_and_dense()
                                    : is_laid_out_alike(tensor, leaders[i])) &&
        !(op.reduces && tensor.numel() == 0) && !(refuses_inference && tensor.is_inference());
    if (!qualifies) return false;
  }
  return true;
}

bool counters_qualify(const ListOp& op, at::TensorList counters, at::TensorList leaders) {
  return counters.size() == leaders.size() &&
         std::ranges::all_of(counters,
                             [&](const Tensor& each) { return is_harmless(op, each, leaders); });
}

// Visits the tensors of the written arguments, or of the others, with their places in their lists.
template <typename Visit>
void visit_tensors(const ArgumentRoles& roles, ListArguments arguments, bool are_written,
                   const Visit& visit) {
  for (size_t place = 0; place < arguments.size(); ++place) {
    if (roles[place].is_written != are_written) continue;
    size_t index = arguments[place].single.isTensor() ? SIZE_MAX : 0;
    for (const Tensor& tensor : arguments[place].all_tensors()) {
      if (tensor.defined()) visit(*tensor.unsafeGetTensorImpl(), index++);
    }
  }
}

// Usually none does, which is much cheaper to find out than whether any two overlap.
bool shares_a_written_storage(const ArgumentRoles& roles, ListArguments arguments, size_t written) {
  const int bits = std::bit_width(written) + 2;
  std::vector<const void*> table(size_t{1} << bits);
  bool shares = false;
  for (const bool are_written : {true, false}) {
    visit_tensors(roles, arguments, are_written, [&](const c10::TensorImpl& tensor, size_t) {
      const void* storage = tensor.unsafe_storage().unsafeGetStorageImpl();
      constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
      size_t slot = reinterpret_cast<uintptr_t>(storage) * kGoldenRatio >> (64 - bits);
      while (table[slot] != nullptr && table[slot] != storage)
        slot = (slot + 1) & (table.size() - 1);
      shares |= table[slot] == storage;
      if (are_written) table[slot] = storage;
    });
  }
  return shares;
}

struct Run {
  const char* begin;
  const char* end;
  size_t index;  // In its list.
};

Run run_of(const c10::TensorImpl& tensor, size_t index) {
  const auto* begin = static_cast<const char*>(tensor.data());
  return {begin, begin + tensor.numel() * tensor.itemsize(), index};
}

// Whether no written tensor overlaps any other, but for being the very same run as one that it
// belongs with. One by one, an op would see what the one before it wrote. The tensors are gapless.
bool may_write_in_any_order(const ArgumentRoles& roles, ListArguments arguments) {
  size_t count = 0;
  for (size_t place = 0; place < arguments.size(); ++place) {
    if (roles[place].is_written) count += arguments[place].tensors.size();
  }
  if (count == 0 || !shares_a_written_storage(roles, arguments, count)) return true;

  std::vector<Run> written;
  visit_tensors(roles, arguments, true, [&](const c10::TensorImpl& tensor, size_t index) {
    if (tensor.numel() > 0) written.push_back(run_of(tensor, index));
  });
  std::ranges::sort(written, std::less(), &Run::begin);
  const auto overlaps = [](Run one, Run next) { return one.end > next.begin; };
  bool is_safe = std::ranges::adjacent_find(written, overlaps) == written.end();
  visit_tensors(roles, arguments, false, [&](const c10::TensorImpl& tensor, size_t index) {
    const Run read = run_of(tensor, index);
    const auto near = std::ranges::upper_bound(written, read.begin, std::less(), &Run::end);
    is_safe &= near == written.end() || near->begin >= read.end ||
               (near->index == read.index && near->begin == read.begin);
  });
  return is_safe;
}

}  // namespace

std::optional<ListOp> list_op_of(const c10::FunctionSchema& schema) {
  std::string_view name = schema.name();
  const auto is_in = [&](const auto& names) { return std::ranges::count(names, name) > 0; };
  if (is_in(kSteps)) {
    return ListOp{.is_optimizer_step = true,
                  .counters = schema.argumentIndexWithName("state_steps")};
  }
  constexpr std::string_view kPrefix = "aten::_foreach_";
  if (!name.starts_with(kPrefix) || schema.arguments().back().is_out() ||
      schema.arguments()[0].type()->kind() != c10::TypeKind::ListType) {
    return std::nullopt;
  }
  name = name.substr(kPrefix.size(), name.find_last_not_of('_') + 1 - kPrefix.size());
  if (!is_in(kReducing) && !is_in(kKeepingIntegers) && !is_in(kGivingFloats)) return std::nullopt;
  return ListOp{.reduces = is_in(kReducing), .keeps_integers = is_in(kKeepingIntegers)};
}

bool lists_qualify(const ListOp& op, const ArgumentRoles& roles, ListArguments arguments) {
  const at::TensorList leaders = arguments[0].tensors;
  if (leaders.empty() || !leaders[0].defined() || leaders[0].device().type() != device_type() ||
      !has_usable_dtype(op, leaders[0].scalar_type())) {
    return false;
  }
  for (size_t place = 0; place < arguments.size(); ++place) {
    const auto& [kind, tensors, numbers, single] = arguments[place];
    using enum ListArgument::Kind;
    const bool qualifies = kind == kSingle    ? single_qualifies(op, single, leaders)
                           : kind == kNumbers ? numbers_qualify(numbers, leaders)
                           : place == op.counters
                               ? counters_qualify(op, tensors, leaders)
                               : tensors_qualify(op, tensors, leaders, roles[place].is_written);
    if (!qualifies) return false;
  }
  return may_write_in_any_order(roles, arguments);
}

}  // namespace dipu::backend
