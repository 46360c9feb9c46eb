#pragma once

#include <cstddef>

#include "dipu/core/runtime/device.h"
#include "dipu/core/support/error.h"

namespace dipu {

class Allocator;

// A live allocation. Allocators extend it with their own records, which stay in host memory.
struct Block {
  void* address = nullptr;
  Allocator* owner = nullptr;
};

// A cache over one device's memory, or over pinned host memory. Thread-safe.
class Allocator {
 public:
  virtual ~Allocator() = default;

  // `bytes` is above 0. Work queued on `stream` may use the block at once. Throws OutOfMemory.
  [[nodiscard]] virtual Block* allocate(size_t bytes, Stream& stream) = 0;

  // Work that is already queued may still use the block. Does nothing once the process is retired.
  virtual void free(Block* block) noexcept = 0;

  // Keeps the block from being reused, after its free, until `stream` has done its work so far.
  virtual void record_use(Block* block, Stream& stream) = 0;

  // Returns unused memory to the vendor, after the work that was queued on it.
  virtual void empty_cache() = 0;

  // Whether `address` lies in memory that this allocator holds.
  [[nodiscard]] virtual bool holds(const void* address) = 0;
};

// The process's allocators, created at first use and never destroyed.
Allocator& device_allocator(Device& device);
Allocator& pinned_allocator();

// Runs `call`, and if the vendor is out of memory, runs it again with the device's cache released.
// For calls that have no effect when they fail, made with no core lock held.
template <typename Call>
decltype(auto) retry_after_release(Device& device, const Call& call) {
  try {
    return call();
  } catch (const OutOfMemory&) {
    device_allocator(device).empty_cache();
  }
  return call();
}

}  // namespace dipu
