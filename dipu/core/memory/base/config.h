#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

#include "dipu/core/memory/base/options.h"

namespace dipu {

class CachingAllocator;
class Settings;

// In the order of the choices in the table of settings.
enum class Algorithm : uint8_t { kTorch, kBf, kBs, kRaw };

std::string_view name_of(Algorithm algorithm);

// All that shapes one allocator.
struct AllocatorConfig {
  Algorithm algorithm = Algorithm::kTorch;
  AllocatorOptions options;
  size_t bf_largest_step = 1024 * kMiB;
  size_t bs_granule = kGranule;
  bool bs_rounds_to_power_of_two = false;
  // With more parked blocks than `backlog_length`, a miss sleeps up to `backlog_patience` for one.
  size_t backlog_length = 96;
  std::chrono::milliseconds backlog_patience{10};
  // Giving memory back waits for the whole device, as does `synchronize` on its default stream. A
  // miss then grows the cache without trimming it, and those waits are made without the lock.
  bool frees_wait = false;
  // The last resort when the vendor refuses: empties the other caches that draw on the same memory.
  void (*release_neighbours)(const CachingAllocator& needy) = nullptr;
};

// The tuning variables, with the default algorithm and options. Throws std::invalid_argument.
AllocatorConfig tuning_from(const Settings& settings);

// From the first that is set of DIPU_TORCH_ALLOCATOR_CONF and PyTorch's two variables, which are
// read now, since programs set them after their imports. Throws std::invalid_argument.
AllocatorOptions options_from(const Settings& settings);

}  // namespace dipu
