// The process's allocators, which are created at first use and never destroyed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dipu/core/memory/caching_allocator.h"
#include "dipu/core/memory/watchers/history.h"

namespace dipu {

CachingAllocator& device_cache(Device& device);
CachingAllocator& pinned_cache();

// Runs `call`, and if the vendor is out of memory, runs it again with the device's cache released.
// For calls that have no effect when they fail, made with no core lock held.
template <typename Call>
decltype(auto) retry_after_release(Device& device, const Call& call) {
  try {
    return call();
  } catch (const OutOfMemory&) {
    device_cache(device).empty_cache();
  }
  return call();
}

// For simulations, in a process that has no blocks of its own. The caller owns `cache`, and passes
// null before it destroys it.
void substitute_device_cache(int index, CachingAllocator* cache);

// Those that exist so far: the devices' in order, then the pinned one.
std::vector<CachingAllocator*> existing_caches();

// The algorithm and tuning of the devices' allocators. Throws std::invalid_argument if the
// environment's are not valid.
AllocatorConfig device_config();

// For start-up: throws as `device_config` does, and returns warnings for the user.
std::vector<std::string> check_allocator_settings();

// Sets AllocatorConfig's `frees_wait` for the devices' allocators, before any is created.
void expect_frees_to_wait();

// The calls below reach every allocator of their kind, now and when it is created.

// Throws std::invalid_argument and changes nothing if `text` is not valid. Returns warnings.
std::vector<std::string> set_allocator_options(std::string_view text);
void set_device_caching(bool is_on);
bool is_device_caching();
void set_metrics_enabled(bool is_on);
bool are_metrics_enabled();

struct HistoryPlan {
  bool includes_devices = false;
  bool includes_pinned = false;
  size_t length = 0;
  std::vector<MemoryAction> skipped;
};

void set_history_plan(const HistoryPlan& plan);
History& history_of(const CachingAllocator& cache);

// Ends DIPU_ALLOCATOR_TRACE's recordings.
void finish_traces();

}  // namespace dipu
