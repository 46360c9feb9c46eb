#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "dipu/vendor.h"

namespace dipu {

// A table as this header declares it, whichever header the vendor was built with.
template <typename Table>
Table widen(const Table& given) {
  Table table{};
  std::memcpy(&table, &given, std::min(given.struct_size, sizeof(Table)));
  return table;
}

// A checked vendor table. Vendors are never unloaded.
class Vendor {
 public:
  // Throws std::runtime_error naming what is wrong: the file, the version or a missing function.
  explicit Vendor(const DipuVendor* table);
  // Also adds the settings that the vendor declares to the process's. Throws likewise for a flaw in
  // one, and std::invalid_argument for a bad value.
  static Vendor load(const std::string& path);

  [[nodiscard]] const std::vector<std::string_view>& setting_names() const {
    return setting_names_;
  }

  // Fields that the vendor was built without read as zero.
  [[nodiscard]] const DipuVendor* operator->() const { return &table_; }

  // Calls `function(arguments..., error)`. Returns false for DIPU_NOT_READY, and throws a
  // DeviceError that names `action` and keeps the vendor's words for a failure.
  template <typename Function, typename... Arguments>
  bool call(const char* action, Function function, Arguments... arguments) const {
    DipuError error;
    error.message[0] = '\0';
    const DipuStatus status = function(arguments..., &error);
    if (status != DIPU_OK && status != DIPU_NOT_READY) fail(action, status, error);
    return status == DIPU_OK;
  }

  // For a function that may answer DIPU_UNSUPPORTED. Returns false for that, and else is as `call`.
  template <typename Function, typename... Arguments>
  [[nodiscard]] bool call_if_supported(const char* action, Function function,
                                       Arguments... arguments) const {
    DipuError error;
    error.message[0] = '\0';
    const DipuStatus status = function(arguments..., &error);
    if (status != DIPU_OK && status != DIPU_UNSUPPORTED) fail(action, status, error);
    return status == DIPU_OK;
  }

  // Throws OutOfMemory or DeviceError.
  [[noreturn]] void fail(const char* action, DipuStatus status, const DipuError& error) const;

 private:
  DipuVendor table_{};
  std::vector<std::string_view> setting_names_;
};

// The vendor's text, whether or not it was terminated.
std::string message_of(const DipuError& error);

// Chooses the process's vendor: once, before any device is used.
void use_vendor(const Vendor& chosen);

// The chosen vendor.
const Vendor& vendor();

}  // namespace dipu
