#pragma once

#include <cstddef>

namespace dipu {

inline constexpr size_t kMiB = size_t{1} << 20;

// Requests round up to this, or to the vendor's alignment where that is larger.
inline constexpr size_t kGranule = 512;

// Blocks up to this size are small. Keeping them apart stops them from pinning large segments.
inline constexpr size_t kLargestSmallBlock = kMiB;

// No device is this large, and sums of such sizes do not overflow.
inline constexpr size_t kLargestRequest = size_t{1} << 48;

constexpr size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

constexpr size_t round_down(size_t value, size_t step) { return value / step * step; }

}  // namespace dipu
