#pragma once

#include <algorithm>
#include <memory>

#include "dipu/core/memory/base/config.h"
#include "dipu/core/memory/pools/pool.h"

namespace dipu {

// What sets TORCH, BF, BS and RAW apart: how a request is rounded, and which pool serves it.
class Policy {
 public:
  // A stream's requests fall into lanes by size: small, large and oversize.
  static constexpr size_t kLanes = 3;

  Policy(const AllocatorConfig& config, const MemorySource& source);

  // Adds the vendor's padding too. Absurd requests come out above any limit.
  [[nodiscard]] size_t round(size_t bytes) const {
    const size_t padded = std::min(bytes, kLargestRequest) + padding_;
    if (rounding_ != Rounding::kPlain) [[unlikely]] {
      return round_coarsely(padded);
    }
    return (padded + granule_ - 1) & -granule_;
  }

  [[nodiscard]] size_t lane_of(size_t size) const {
    return (size > kLargestSmallBlock ? 1 : 0) + (size >= oversize_ ? 1 : 0);
  }

  [[nodiscard]] PoolKey key_for(size_t size, Stream& stream) const;
  [[nodiscard]] std::unique_ptr<Pool> make_pool(const PoolKey& key, const PoolParts& parts) const;
  // Brings a pool that an earlier policy made up to date.
  void retune(Pool& pool) const;

 private:
  enum class Rounding : uint8_t { kPlain, kPowerOfTwo, kDivisions };

  [[nodiscard]] size_t round_coarsely(size_t padded) const;

  size_t padding_ = 0;
  size_t granule_ = kGranule;
  size_t oversize_ = SIZE_MAX;
  Rounding rounding_ = Rounding::kPlain;
  bool is_pinned_;
  bool is_paged_;
  AllocatorConfig config_;
};

}  // namespace dipu
