#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>

namespace dipu {

// With the numbers of DipuSettingKind.
enum class SettingType : uint8_t { kBoolean = 1, kInteger, kBytes, kChoice, kText, kPath };

// One row of the table of environment variables.
struct Setting {
  std::string_view name;
  SettingType type = SettingType::kText;
  std::string_view default_value{};  // As a user would write it. Empty: chosen at run time.
  std::string_view meaning{};
  int64_t min = 0;  // Limits of an integer or a size. A boolean whose `max` is 1 takes no 2.
  int64_t max = std::numeric_limits<int64_t>::max();
  std::string_view choices{};  // In capitals, separated by commas.
};

struct SettingValue {
  int64_t number = 0;  // 0 or 1, the integer, bytes, or the position of the choice.
  std::string text;    // The plain spelling: "true", "42", "BF".
  bool is_set = false;
};

// dipu's own settings. Vendors declare theirs.
std::span<const Setting> setting_table();

// Names that DIPU knew and that change nothing here.
std::span<const std::string_view> inert_setting_names();

// What may be written, for messages and the reference page: "an integer from 1 to 64".
std::string accepted_values(const Setting& setting);

// Reads `text` as people write it; blank text gives the default. Throws std::invalid_argument
// with the variable, the value and what is accepted.
SettingValue parse_setting(const Setting& setting, std::string_view text);

}  // namespace dipu
