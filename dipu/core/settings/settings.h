#pragma once

#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "dipu/core/settings/setting.h"

namespace dipu {

// The value of every setting in one environment. Settings are added only while vendors load, and
// after that any thread may read them.
class Settings {
 public:
  struct Row {
    Setting setting;
    SettingValue value;
  };

  // Starts with dipu's own. `environment` is a null-terminated array of "NAME=value". Throws
  // std::invalid_argument on a bad value.
  explicit Settings(const char* const* environment);

  // Throws likewise, and the setting then has its default. A setting may be added again, but
  // another of the same name throws std::runtime_error.
  void add(const Setting& setting);

  [[nodiscard]] const std::deque<Row>& rows() const { return rows_; }

  // Null if no setting has this name. It searches, so keep the result on a hot path.
  [[nodiscard]] const Row* find(std::string_view name) const;

  // Like `find`, for names that exist.
  [[nodiscard]] const SettingValue& operator[](std::string_view name) const;

  [[nodiscard]] bool is_on(std::string_view name) const { return (*this)[name].number != 0; }

  // One sentence for each DIPU_* variable that no setting has so far.
  [[nodiscard]] std::vector<std::string> warnings() const;

 private:
  std::map<std::string, std::string, std::less<>> variables_;
  std::deque<Row> rows_;
};

// The process's settings. The environment is read once, at the first call that succeeds.
Settings& settings();

}  // namespace dipu
