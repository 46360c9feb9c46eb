// Stands in for a libtorch that was linked with other flags than PyTorch's wheels.
#include <cstdint>
#include <exception>
#include <string>

namespace c10 {
struct Device {
  explicit Device(const std::string& name);  // libc10 defines it.
  int8_t type;
  int8_t index;
};
}  // namespace c10

// 0 is the CPU and 1 is CUDA.
extern "C" int device_type_of(const char* name) {
  try {
    return static_cast<uint8_t>(c10::Device(name).type);
  } catch (const std::exception&) {
    return -1;
  }
}
