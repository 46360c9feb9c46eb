#include "dipu/core/settings/settings.h"
#include "dipu/python/bindings.h"

namespace dipu::python {
namespace {

using namespace py::literals;

py::object typed_value(const Setting& setting, const SettingValue& value) {
  if (value.text.empty()) return py::none();
  switch (setting.type) {
    case SettingType::kBoolean:
      return py::bool_(value.number != 0);
    case SettingType::kInteger:
    case SettingType::kBytes:
      return py::int_(value.number);
    case SettingType::kChoice:
    case SettingType::kText:
    case SettingType::kPath:
      break;
  }
  return decode(value.text);
}

std::string type_name(const Setting& setting) {
  if (setting.type == SettingType::kBoolean) return "boolean";
  return accepted_values(setting);
}

// The values that an environment of "NAME=value" entries would give.
py::dict parse_settings(const std::vector<std::string>& entries) {
  std::vector<const char*> environment(entries.size() + 1, nullptr);
  std::ranges::transform(entries, environment.begin(), &std::string::c_str);
  const Settings parsed = checked([&] { return Settings(environment.data()); });
  py::dict values;
  for (const Setting& setting : setting_table()) {
    values[decode(setting.name)] = typed_value(setting, parsed[setting.name]);
  }
  return values;
}

py::list describe_settings() {
  py::list rows;
  for (const Setting& setting : setting_table()) {
    const SettingValue& value = checked(settings)[setting.name];
    rows.append(py::dict("name"_a = setting.name, "type"_a = type_name(setting),
                         "default"_a = setting.default_value, "meaning"_a = setting.meaning,
                         "value"_a = typed_value(setting, value), "is_set"_a = value.is_set));
  }
  return rows;
}

py::list setting_warnings() {
  py::list warnings;
  for (const std::string& warning : checked(settings).warnings()) warnings.append(decode(warning));
  return warnings;
}

}  // namespace

void bind_settings(py::module_& module) {
  module.def("settings", describe_settings);
  module.def("parse_settings", parse_settings);
  module.def("setting_warnings", setting_warnings);
  module.def("inert_setting_names", [] {
    return std::vector(inert_setting_names().begin(), inert_setting_names().end());
  });
}

}  // namespace dipu::python
