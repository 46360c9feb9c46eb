// TORCH's options, in the syntax of PYTORCH_CUDA_ALLOC_CONF.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dipu/core/memory/base/sizes.h"

namespace dipu {

struct AllocatorOptions {
  // Blocks of this size or more stay whole, and serve only requests within `max_oversize_waste`.
  size_t max_split_size = SIZE_MAX;
  size_t max_oversize_waste = 20 * kMiB;
  // Past this share of the limit, idle memory is released before more is taken. 0 is never.
  double garbage_collection_threshold = 0;
  // The steps between two powers of two, for sizes from 1 MiB, 2 MiB, 4 MiB and so on. The ends
  // cover all smaller and larger sizes. Below 2: round to the granule.
  std::array<size_t, 16> divisions{};
  // Unset: on where the vendor has virtual memory, unless the device prefers segments.
  std::optional<bool> expandable_segments;
  std::optional<double> memory_fraction;

  std::string text;                  // As last given.
  std::vector<std::string> notices;  // About keys in `text` that have no effect.
};

// Reads "key:value,key:value". As in PyTorch, `expandable_segments` keeps its value from `before`
// unless it is given, and the rest return to their defaults. Throws std::invalid_argument, with a
// message that starts with `origin`.
AllocatorOptions parse_allocator_options(std::string_view text, std::string_view origin,
                                         const AllocatorOptions& before = {});

}  // namespace dipu
