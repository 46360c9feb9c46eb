#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "dipu/core/memory/base/statistics.h"

namespace dipu {

enum class MemoryAction : uint8_t {
  kAllocate,
  kFreeRequested,
  kParked,  // Between the two halves of a free that other streams delay.
  kFreeCompleted,
  kSegmentAllocate,
  kSegmentFree,
  kSegmentMap,
  kSegmentUnmap,
  kSnapshot,
  kOutOfMemory,
  kAnnotate,  // The program attached a note to a live block.
};

struct MemoryEvent {
  MemoryAction action;
  uintptr_t address = 0;  // For kOutOfMemory, the bytes that the device had free.
  size_t size = 0;        // For a block, as it was requested.
  uintptr_t stream = 0;
  PoolId pool{};
  bool was_parked = false;  // For kFreeCompleted.
  size_t room = 0;          // For kOutOfMemory, the most that the allocator could have reserved.
};

// Follows one allocator. Watchers outlive it, or are removed first.
class Watcher {
 public:
  virtual ~Watcher() = default;

  // Called in order, with the allocator's lock held.
  virtual void observe(const MemoryEvent& event) = 0;
};

using Watchers = std::vector<Watcher*>;

inline void tell(const Watchers& watchers, const MemoryEvent& event) {
  for (Watcher* watcher : watchers) watcher->observe(event);
}

}  // namespace dipu
