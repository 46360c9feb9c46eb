#include "dipu/core/settings/settings.h"

#include <unistd.h>

#include <algorithm>
#include <stdexcept>
#include <tuple>

#include "dipu/core/support/text.h"

namespace dipu {
namespace {

std::string_view name_in(const Settings::Row& row) { return row.setting.name; }

auto rules_of(const Setting& setting) {
  return std::tuple(setting.type, setting.default_value, setting.min, setting.max, setting.choices);
}

std::string explain_unused(std::string_view name, const std::deque<Settings::Row>& rows) {
  const auto inert = inert_setting_names();
  if (std::ranges::find(inert, name) != inert.end()) {
    return concat(name, " has no effect in this version of dipu.");
  }
  std::vector<std::string_view> known(inert.begin(), inert.end());
  for (const Settings::Row& row : rows) known.insert(known.begin(), row.setting.name);
  const std::string upper = to_upper(name);
  const auto distance = [&](std::string_view other) { return edit_distance(upper, other); };
  return concat(name, " is not a dipu setting and is ignored. Did you mean ",
                std::ranges::min(known, {}, distance), '?');
}

}  // namespace

Settings::Settings(const char* const* environment) {
  for (; *environment != nullptr; ++environment) {
    const std::string_view entry = *environment;
    const std::string_view name = entry.substr(0, entry.find('='));
    variables_[std::string(name)] = entry.substr(std::min(name.size() + 1, entry.size()));
  }
  for (const Setting& setting : setting_table()) add(setting);
}

void Settings::add(const Setting& setting) {
  const Row* known = find(setting.name);
  if (known != nullptr && rules_of(known->setting) != rules_of(setting)) {
    throw std::runtime_error(concat("its setting '", setting.name, "' is declared already, in ",
                                    "another way. Give it a name of its own"));
  }
  if (known == nullptr) rows_.push_back({setting, parse_setting(setting, "")});
  const auto given = variables_.find(setting.name);
  if (given == variables_.end()) return;
  SettingValue value = parse_setting(setting, given->second);
  if (known == nullptr) rows_.back().value = std::move(value);
}

const Settings::Row* Settings::find(std::string_view name) const {
  const auto found = std::ranges::find(rows_, name, name_in);
  return found != rows_.end() ? &*found : nullptr;
}

const SettingValue& Settings::operator[](std::string_view name) const {
  const Row* row = find(name);
  if (row == nullptr) throw std::logic_error(concat(name, " is not a setting"));
  return row->value;
}

std::vector<std::string> Settings::warnings() const {
  std::vector<std::string> warnings;
  for (const auto& [name, value] : variables_) {
    if (to_upper(name).starts_with("DIPU_") && find(name) == nullptr) {
      warnings.push_back(explain_unused(name, rows_));
    }
  }
  return warnings;
}

Settings& settings() {
  static auto* const process_settings = new Settings(environ);
  return *process_settings;
}

}  // namespace dipu
