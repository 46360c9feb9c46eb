#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dipu/core/settings/setting.h"

namespace dipu {

// The value of every setting in one environment. Immutable, so any thread may read it.
class Settings {
 public:
  // `environment` is a null-terminated array of "NAME=value". Throws std::invalid_argument on a
  // bad value.
  explicit Settings(const char* const* environment);

  // Null if the table has no such name. Searches the table: keep the result on a hot path.
  [[nodiscard]] const SettingValue* find(std::string_view name) const;

  // Like `find`, for names that the table has.
  [[nodiscard]] const SettingValue& operator[](std::string_view name) const;

  [[nodiscard]] bool is_on(std::string_view name) const { return (*this)[name].number != 0; }

  // One sentence for each DIPU_* variable that is unknown or has no effect.
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  std::vector<SettingValue> values_;  // In the table's order.
  std::vector<std::string> warnings_;
};

// The process's settings, read once, at the first call that succeeds.
const Settings& settings();

}  // namespace dipu
