#include "dipu/core/memory/policy.h"

#include <bit>

#include "dipu/core/memory/pools/paged_pool.h"
#include "dipu/core/memory/pools/segment_pool.h"
#include "dipu/core/memory/pools/size_pool.h"

namespace dipu {

Policy::Policy(const AllocatorConfig& config, const MemorySource& source)
    : is_pinned_(source.device() == nullptr),
      is_paged_(source.uses_pages(config.options.expandable_segments)),
      config_(config) {
  if (!is_pinned_) {
    padding_ = source.device()->info().padding;
    granule_ = std::max<size_t>(kGranule, source.device()->info().alignment);
  }
  if (config.algorithm == Algorithm::kBs) {
    granule_ = config.bs_granule;
    if (config.bs_rounds_to_power_of_two) rounding_ = Rounding::kPowerOfTwo;
  } else if (config.algorithm == Algorithm::kTorch && is_pinned_) {
    rounding_ = Rounding::kPowerOfTwo;
  } else if (config.algorithm == Algorithm::kTorch) {
    oversize_ = config.options.max_split_size;
    if (std::ranges::max(config.options.divisions) > 1) rounding_ = Rounding::kDivisions;
  }
}

size_t Policy::round_coarsely(size_t padded) const {
  if (rounding_ == Rounding::kPowerOfTwo) return std::max(granule_, std::bit_ceil(padded));
  const auto& table = config_.options.divisions;
  const size_t row = std::bit_width((padded / kMiB) | 1) - 1;
  const size_t divisions = table[std::min(row, table.size() - 1)];
  const size_t step = divisions > 1 ? std::bit_floor(padded) / divisions : 0;
  return round_up(padded, std::max(granule_, step));
}

PoolKey Policy::key_for(size_t size, Stream& stream) const {
  // The CPU writes to a pinned block at once, so no stream's order makes one safe to reuse.
  const bool has_streams = !is_pinned_ && stream.device().is_asynchronous();
  Stream* const own = has_streams ? &stream : nullptr;
  Stream* const shared = has_streams ? &stream.device().default_stream() : nullptr;
  const bool is_large = size > kLargestSmallBlock;
  switch (config_.algorithm) {
    case Algorithm::kBf:
      return {.kind = PoolKind::kArena, .stream = shared};
    case Algorithm::kBs:
      return {.kind = PoolKind::kSizes, .is_large = is_large, .stream = shared};
    case Algorithm::kRaw:
      return {.kind = PoolKind::kUncached, .is_large = is_large};
    case Algorithm::kTorch:
      break;
  }
  if (is_pinned_) return {.kind = PoolKind::kSizes, .is_large = is_large};
  if (size >= oversize_) {
    return {.kind = PoolKind::kWholeSegments, .is_oversize = true, .stream = own};
  }
  const PoolKind kind = is_paged_ ? PoolKind::kPages : PoolKind::kSegments;
  return {.kind = kind, .is_large = is_large, .stream = own};
}

std::unique_ptr<Pool> Policy::make_pool(const PoolKey& key, const PoolParts& parts) const {
  SegmentPool::Rules rules;
  switch (key.kind) {
    case PoolKind::kPages:
      return std::make_unique<PagedPool>(key, parts);
    case PoolKind::kSizes:
      return std::make_unique<SizePool>(key, parts);
    case PoolKind::kUncached:
      return std::make_unique<UncachedPool>(key, parts);
    case PoolKind::kSegments:
      // Nothing that a large pool is asked for would fit a smaller rest.
      if (key.is_large) rules.least_rest = kLargestSmallBlock + 1;
      break;
    case PoolKind::kWholeSegments:
      rules = {.least_rest = SIZE_MAX, .largest_waste = config_.options.max_oversize_waste};
      break;
    case PoolKind::kArena:
      rules = {.order = FreeBins::Order::kNewestFirst,
               .least_rest = 8 * kMiB,
               .splits_at_double = true,
               .largest_step = config_.bf_largest_step};
      break;
  }
  return std::make_unique<SegmentPool>(key, parts, rules);
}

void Policy::retune(Pool& pool) const {
  if (pool.key().kind != PoolKind::kWholeSegments) return;
  static_cast<SegmentPool&>(pool).set_largest_waste(config_.options.max_oversize_waste);
}

}  // namespace dipu
