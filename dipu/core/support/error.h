#pragma once

#include <stdexcept>
#include <string>

#include "dipu/vendor.h"

namespace dipu {

// A vendor call failed. Reaches Python as a RuntimeError.
class DeviceError : public std::runtime_error {
 public:
  DeviceError(DipuStatus status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  [[nodiscard]] DipuStatus status() const noexcept { return status_; }

 private:
  DipuStatus status_;
};

// The backend turns this into torch.OutOfMemoryError.
class OutOfMemory : public DeviceError {
 public:
  explicit OutOfMemory(const std::string& message) : DeviceError(DIPU_OUT_OF_MEMORY, message) {}
};

}  // namespace dipu
