#include "dipu/core/settings/setting.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <vector>

#include "dipu/core/support/text.h"

namespace dipu {
namespace {

std::optional<int64_t> find_choice(std::string_view choices, std::string_view text) {
  const auto names = split(choices, ',');
  const auto found = std::ranges::find(names, to_upper(text));
  if (found == names.end()) return std::nullopt;
  return found - names.begin();
}

std::optional<SettingValue> parse_boolean(std::string_view text) {
  auto number = parse_integer(text);
  if (find_choice("TRUE, ON, YES, Y", text)) number = 1;
  if (find_choice("FALSE, OFF, NO, N", text)) number = 0;
  if (!number) return std::nullopt;
  return *number != 0 ? SettingValue{1, "true"} : SettingValue{0, "false"};
}

std::optional<SettingValue> within_limits(const Setting& setting, std::optional<int64_t> number) {
  if (!number || *number < setting.min || *number > setting.max) return std::nullopt;
  return SettingValue{*number, std::to_string(*number)};
}

// Empty for a user who is not known. With no name, the process's own.
std::string home_of(const std::string& user) {
  const char* const chosen = std::getenv("HOME");
  if (user.empty() && chosen != nullptr && *chosen != '\0') return chosen;
  std::vector<char> strings(size_t{1} << 16);
  passwd entry{};
  passwd* found = nullptr;
  if (user.empty()) {
    getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  } else {
    getpwnam_r(user.c_str(), &entry, strings.data(), strings.size(), &found);
  }
  return found != nullptr ? found->pw_dir : "";
}

// As a shell would have, had the value not been quoted or read from a file.
std::string expand_home(std::string_view path) {
  if (!path.starts_with('~')) return std::string(path);
  const std::string_view first = path.substr(0, path.find('/'));
  const std::string home = home_of(std::string(first.substr(1)));
  return home.empty() ? std::string(path) : concat(home, path.substr(first.size()));
}

std::optional<SettingValue> parse_value(const Setting& setting, std::string_view text) {
  switch (setting.type) {
    case SettingType::kBoolean:
      if (setting.max == 1 && parse_integer(text) && !within_limits(setting, parse_integer(text))) {
        return std::nullopt;
      }
      return parse_boolean(text);
    case SettingType::kInteger:
      return within_limits(setting, parse_integer(text));
    case SettingType::kBytes:
      return within_limits(setting, parse_bytes(text));
    case SettingType::kChoice:
      if (const auto position = find_choice(setting.choices, text)) {
        return SettingValue{*position, to_upper(text)};
      }
      return std::nullopt;
    case SettingType::kPath:
      return SettingValue{0, expand_home(text)};
    case SettingType::kText:
      break;
  }
  return SettingValue{0, std::string(text)};
}

}  // namespace

std::string accepted_values(const Setting& setting) {
  const bool is_open_ended = setting.max == std::numeric_limits<int64_t>::max();
  switch (setting.type) {
    case SettingType::kBoolean:
      return "1, true, on, yes, y or 0, false, off, no, n";
    case SettingType::kInteger:
      if (is_open_ended && setting.min == std::numeric_limits<int64_t>::min()) return "an integer";
      return is_open_ended ? concat("an integer of ", setting.min, " or more")
                           : concat("an integer from ", setting.min, " to ", setting.max);
    case SettingType::kBytes:
      return concat("a size such as 8GiB, of ", format_bytes(setting.min),
                    is_open_ended ? " or more" : " to " + format_bytes(setting.max));
    case SettingType::kChoice:
      return concat("one of ", setting.choices);
    case SettingType::kPath:
      return "a path";
    case SettingType::kText:
      break;
  }
  return "text";
}

SettingValue parse_setting(const Setting& setting, std::string_view text) {
  const std::string_view given = trim(text);
  const std::string_view chosen = given.empty() ? setting.default_value : given;
  if (chosen.empty()) return {};
  auto value = parse_value(setting, chosen);
  if (!value) {
    throw std::invalid_argument(concat(setting.name, "='", given, "' is not valid. It takes ",
                                       accepted_values(setting), '.'));
  }
  value->is_set = !given.empty();
  return *value;
}

}  // namespace dipu
