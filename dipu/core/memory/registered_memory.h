// The program's own memory, once it has pinned it with cudaHostRegister. Thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>

namespace dipu {

// The numbers are CUDA's.
enum class RegisterResult : uint16_t {
  kDone = 0,
  kInvalidValue = 1,
  kNoMemory = 2,
  kAlreadyRegistered = 712,
  kNotRegistered = 713,
};

// The range must be mapped, and neither a device's nor pinned already.
RegisterResult register_memory(void* address, size_t bytes);
// `address` starts a range. Waits for the devices, which may still be copying it.
RegisterResult unregister_memory(void* address);

enum class Registration : uint8_t {
  kNone,
  kInNameOnly,  // The vendor could not pin it, so its copies block.
  kPinned,
};

// kNone unless one range holds all of the bytes.
Registration registration_of(const void* address, size_t bytes);

}  // namespace dipu
