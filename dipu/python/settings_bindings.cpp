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

const Settings::Row& row_named(const std::string& name) {
  const Settings::Row* row = checked(settings).find(name);
  if (row == nullptr) throw py::key_error(name);
  return *row;
}

py::list describe_settings() {
  py::list rows;
  for (const auto& [setting, value] : checked(settings).rows()) {
    rows.append(py::dict("name"_a = setting.name, "type"_a = decode(type_name(setting)),
                         "default"_a = decode(setting.default_value),
                         "meaning"_a = decode(setting.meaning),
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
  module.def("setting", [](const std::string& name) {
    const auto& [setting, value] = row_named(name);
    return typed_value(setting, value);
  });
  module.def("parse_setting", [](const std::string& name, const std::string& text) {
    const Setting& setting = row_named(name).setting;
    return typed_value(setting, checked([&] { return parse_setting(setting, text); }));
  });
  module.def("setting_warnings", setting_warnings);
  module.def("inert_setting_names", [] {
    return std::vector(inert_setting_names().begin(), inert_setting_names().end());
  });
}

}  // namespace dipu::python
