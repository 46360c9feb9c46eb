#include "dipu/core/settings/settings.h"

#include <unistd.h>

#include <algorithm>
#include <optional>
#include <stdexcept>

#include "dipu/core/support/text.h"

namespace dipu {
namespace {

std::optional<size_t> row_of(std::string_view name) {
  const auto table = setting_table();
  const auto found = std::ranges::find(table, name, &Setting::name);
  if (found == table.end()) return std::nullopt;
  return found - table.begin();
}

std::string explain_unused(std::string_view name) {
  const auto inert = inert_setting_names();
  if (std::ranges::find(inert, name) != inert.end()) {
    return concat(name, " has no effect in this version of dipu.");
  }
  std::vector<std::string_view> known(inert.begin(), inert.end());
  for (const Setting& setting : setting_table()) known.insert(known.begin(), setting.name);
  const std::string upper = to_upper(name);
  const auto distance = [&](std::string_view other) { return edit_distance(upper, other); };
  return concat(name, " is not a dipu setting and is ignored. Did you mean ",
                std::ranges::min(known, {}, distance), '?');
}

}  // namespace

Settings::Settings(const char* const* environment) {
  const auto table = setting_table();
  for (const Setting& setting : table) values_.push_back(parse_setting(setting, ""));
  for (; *environment != nullptr; ++environment) {
    const std::string_view entry = *environment;
    const std::string_view name = entry.substr(0, entry.find('='));
    if (const auto row = row_of(name)) {
      const std::string_view value = entry.substr(std::min(name.size() + 1, entry.size()));
      values_[*row] = parse_setting(table[*row], value);
    } else if (to_upper(name).starts_with("DIPU_")) {
      warnings_.push_back(explain_unused(name));
    }
  }
}

const SettingValue* Settings::find(std::string_view name) const {
  const auto row = row_of(name);
  return row ? &values_[*row] : nullptr;
}

const SettingValue& Settings::operator[](std::string_view name) const {
  const SettingValue* value = find(name);
  if (value == nullptr) throw std::logic_error(concat(name, " is not in the table of settings"));
  return *value;
}

const Settings& settings() {
  static const auto* const process_settings = new Settings(environ);
  return *process_settings;
}

}  // namespace dipu
