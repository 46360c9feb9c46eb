#pragma once

#include <string>

#include "dipu/core/memory/base/config.h"
#include "dipu/core/memory/pools/memory_source.h"

namespace dipu {

// How much of a device is in use, by whom.
struct MemoryUsage {
  size_t total = 0;
  size_t free = 0;     // The vendor's figure, or else all that dipu does not hold.
  size_t outside = 0;  // Held by other processes, the driver or other libraries.
};

MemoryUsage usage_of(const Device& device, size_t reserved);

// What an allocator knew when it gave up.
struct Shortage {
  size_t request = 0;
  size_t allocated = 0;
  size_t in_private_pools = 0;
  size_t largest_gap = 0;
  bool is_capturing = false;
  MemoryUsage usage;
};

// Says what failed, where the memory is and what to try.
std::string explain(const Shortage& shortage, const MemorySource& source,
                    const AllocatorConfig& config);

}  // namespace dipu
