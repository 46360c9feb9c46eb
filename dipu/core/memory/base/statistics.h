#pragma once

#include <array>
#include <bit>
#include <chrono>
#include <cstdint>
#include <map>
#include <utility>

namespace dipu {

// PyTorch's name for a private pool. {0, 0} is the ordinary cache.
using PoolId = std::pair<uint64_t, uint64_t>;

// One of PyTorch's statistics.
struct Stat {
  int64_t current = 0;
  int64_t peak = 0;
  int64_t allocated = 0;  // All increases since the last reset.
  int64_t freed = 0;
};

// A quantity that is kept for the small pools, the large pools and both together.
class Gauge {
 public:
  void add(bool is_large, size_t amount) noexcept {
    Side& side = sides_[static_cast<size_t>(is_large)];
    side.added += static_cast<int64_t>(amount);
    side.level.raise(static_cast<int64_t>(amount));
    both_.raise(static_cast<int64_t>(amount));
  }

  void subtract(bool is_large, size_t amount) noexcept {
    sides_[static_cast<size_t>(is_large)].level.below_peak += static_cast<int64_t>(amount);
    both_.below_peak += static_cast<int64_t>(amount);
  }

  // Adds or subtracts.
  void change(bool is_large, int64_t amount) noexcept {
    if (amount > 0) {
      add(is_large, amount);
    } else if (amount < 0) {
      subtract(is_large, -amount);
    }
  }

  [[nodiscard]] int64_t current() const { return both_.current(); }
  [[nodiscard]] Stat small() const { return sides_[0].stat(); }
  [[nodiscard]] Stat large() const { return sides_[1].stat(); }
  [[nodiscard]] Stat all() const;

  // Becomes the sum of the two, where `waiting` gains only what `main` loses. The peak is right if
  // this follows each addition to `main` while `waiting` holds anything.
  void follow(const Gauge& main, const Gauge& waiting);

  void reset_peak();
  void reset_accumulated();

 private:
  // Measured down from its peak, so that one subtraction both counts and checks for a new peak.
  struct Level {
    int64_t below_peak = 0;
    int64_t peak = 0;

    void raise(int64_t amount) noexcept {
      below_peak -= amount;
      if (below_peak < 0) [[unlikely]] {
        reset_peak();
      }
    }
    void reset_peak() noexcept { peak -= std::exchange(below_peak, 0); }
    void follow(const Level& main, const Level& waiting);
    [[nodiscard]] int64_t current() const { return peak - below_peak; }
  };

  struct Side {
    Level level;
    int64_t added = 0;
    int64_t at_reset = 0;

    [[nodiscard]] Stat stat() const {
      return {level.current(), level.peak, added, added + at_reset - level.current()};
    }
  };

  std::array<Side, 2> sides_;
  Level both_;
};

// Calls to the vendor of one kind, and their time in microseconds.
struct CallTimes {
  int64_t count = 0;
  int64_t total = 0;
  int64_t shortest = 0;
  int64_t longest = 0;

  void add(std::chrono::steady_clock::duration time);
};

// Counts sizes by the smallest power of two that holds them.
struct SizeHistogram {
  std::array<int64_t, 64> counts{};
  int64_t sum = 0;

  // `size` is above 0.
  void add(size_t size) noexcept {
    ++counts[std::bit_width(2 * size - 1) - 1];
    sum += static_cast<int64_t>(size);
  }
};

// Everything that one allocator counts.
struct Statistics {
  // What the program holds.
  Gauge blocks;
  Gauge block_bytes;
  // Freed blocks that wait for other streams.
  Gauge parked_blocks;
  Gauge parked_bytes;
  // The two together. The first two are as of `update_active`, which keeps them off the hot path.
  Gauge active_blocks;
  Gauge active_bytes;
  Gauge requested_bytes;
  // Cached blocks that cannot be released because their segment is partly in use.
  Gauge split_blocks;
  Gauge split_bytes;
  // What the vendor has given. Each run of mapped pages is a segment.
  Gauge segments;
  Gauge reserved_bytes;
  std::map<PoolId, Gauge> reserved_by_private_pool;
  // Those at or above max_split_size_mb.
  Gauge oversize_blocks;
  Gauge oversize_segments;

  CallTimes device_mallocs;  // Segments allocated, and pages created.
  CallTimes device_frees;
  int64_t pages_moved = 0;
  int64_t retries = 0;  // Allocations that had to reclaim memory.
  int64_t out_of_memory_errors = 0;
  int64_t drains = 0;          // Waits for every parked block.
  int64_t backlog_sleeps = 0;  // Bounded waits for one.

  // DIPU's metrics, which no reset touches.
  SizeHistogram allocated_sizes;
  SizeHistogram freed_sizes;

  void update_active();
  void reset_peaks();
  void reset_accumulated();
};

}  // namespace dipu
