#include "dipu/backend/base/arguments.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace dipu::backend {
namespace {

// An op's name, for all of its overloads, and one of its arguments.
using Place = std::pair<std::string_view, std::string_view>;

constexpr auto kWrittenUnannounced = std::to_array<Place>({
    {"aten::batch_norm", "running_mean"},
    {"aten::batch_norm", "running_var"},
    {"aten::native_batch_norm", "running_mean"},
    {"aten::native_batch_norm", "running_var"},
    {"aten::batch_norm_update_stats", "running_mean"},
    {"aten::batch_norm_update_stats", "running_var"},
    {"aten::batch_norm_gather_stats", "running_mean"},
    {"aten::batch_norm_gather_stats", "running_var"},
    {"aten::batch_norm_gather_stats_with_counts", "running_mean"},
    {"aten::batch_norm_gather_stats_with_counts", "running_var"},
});

constexpr auto kAcceptedOnCpu = std::to_array<Place>({
    {"aten::index", "indices"},
    {"aten::_index_put_impl_", "indices"},
    {"aten::bernoulli_", "p"},
    {"aten::_ctc_loss", "input_lengths"},
    {"aten::_ctc_loss", "target_lengths"},
    {"aten::_ctc_loss_backward", "input_lengths"},
    {"aten::_ctc_loss_backward", "target_lengths"},
    {"aten::_nested_from_padded", "cpu_nested_shape_example"},
    {"aten::_fused_adagrad_", "lr"},
    {"aten::_fused_adam_", "lr"},
    {"aten::_fused_adamw_", "lr"},
    {"aten::_fused_sgd_", "lr"},
});

constexpr auto kFillValues = std::to_array<Place>({
    {"aten::_index_put_impl_", "values"},
    {"aten::fill_", "value"},
    {"aten::index_fill_", "value"},
});

template <typename Places>
bool contains(const Places& places, const Place& place) {
  return std::ranges::find(places, place) != places.end();
}

}  // namespace

bool returns_a_view(const c10::FunctionSchema& schema) {
  return std::ranges::any_of(schema.returns(), [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  });
}

bool has_out_arguments(const c10::FunctionSchema& schema) {
  return std::ranges::any_of(schema.arguments(), &c10::Argument::is_out);
}

std::string_view stem_of(const c10::FunctionSchema& schema) {
  constexpr std::string_view kNamespace = "aten::";
  std::string_view name = schema.name();
  if (!name.starts_with(kNamespace)) return {};
  if (name.ends_with('_')) name.remove_suffix(1);
  return name.substr(kNamespace.size());
}

bool names_dtype(const c10::Argument& argument, const c10::IValue& value) {
  return value.isInt() && kind_of(argument.real_type()) == c10::TypeKind::ScalarTypeType;
}

c10::TypeKind kind_of(const c10::TypePtr& type) {
  const auto* optional = type->castRaw<c10::OptionalType>();
  return (optional != nullptr ? optional->getElementType() : type)->kind();
}

ArgumentRoles::ArgumentRoles(const c10::FunctionSchema& schema) {
  if (schema.name().starts_with("aten::")) training_ = schema.argumentIndexWithName("training");
  for (const c10::Argument& argument : schema.arguments()) {
    const Place place{schema.name(), argument.name()};
    const c10::AliasInfo* alias = argument.alias_info();
    roles_.push_back({
        .is_written =
            (alias != nullptr && alias->isWrite()) || contains(kWrittenUnannounced, place),
        .is_running_statistic = argument.name().starts_with("running_"),
        .may_be_on_cpu = contains(kAcceptedOnCpu, place),
        .is_fill_value = contains(kFillValues, place),
        .fills_only_devices = place == Place{"aten::masked_fill_", "value"},
        .is_generator = kind_of(argument.type()) == c10::TypeKind::GeneratorType,
        .is_device = kind_of(argument.type()) == c10::TypeKind::DeviceObjType,
    });
  }
}

}  // namespace dipu::backend
