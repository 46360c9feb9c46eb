// Lets CPU kernels allocate their results directly in host-addressable device memory.
#pragma once

#include <c10/core/Storage.h>

#include <atomic>

#include "dipu/core/runtime/stream.h"

namespace dipu::backend {

// Wraps PyTorch's CPU allocator. Outside a scope it behaves as before.
void install_cpu_allocator_switch();

// Between `begin` and `end`, this thread's CPU allocations are blocks of a device.
//
// A block that is neither freed nor claimed when the scope dies is a buffer that some library has
// kept. It stays valid, and is made visible to forked children, who may reach it.
class BornOnDevice {
 public:
  explicit BornOnDevice(Stream& stream) : stream_(&stream) {}
  ~BornOnDevice();
  BornOnDevice(const BornOnDevice&) = delete;
  BornOnDevice& operator=(const BornOnDevice&) = delete;

  // Does nothing for a device that the CPU cannot address.
  void begin();
  void end();

  // Turns a CPU storage that was allocated in this scope into a device storage, in place. Returns
  // false, and changes nothing, for any other.
  bool claim(c10::StorageImpl& storage);

 private:
  friend class SwitchedCpuAllocator;

  Stream* stream_;
  BornOnDevice* outer_ = nullptr;
  bool is_active_ = false;
  std::atomic<int64_t> unclaimed_ = 0;
};

}  // namespace dipu::backend
