#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "dipu/core/memory/policy.h"

namespace dipu {

// How a private pool behaves. Whatever the algorithm, it caches as TORCH does, because a graph
// needs its addresses to stay mapped and its streams to stay independent.
struct PrivatePoolTraits {
  bool lends_when_out_of_memory = false;
  bool keeps_blocks_whole = false;
};

// Sends the allocations that it accepts to a private pool.
struct PoolDiversion {
  PoolId pool;
  std::function<bool(const Stream&)> accepts;  // Runs on the allocating thread, under the lock.
  bool is_capture = false;  // While it lasts, no event is used and no memory is released.
};

// One allocator's pools, ordinary and private, and which of them serves a request.
// Not thread-safe: the allocator's lock guards it.
class PoolTable {
 public:
  struct Choice {
    Pool* pool;
    size_t size;  // The request, rounded.
  };

  PoolTable(const AllocatorConfig& config, const PoolParts& parts);

  // Later requests follow `config`. Existing pools keep their memory until it is shed.
  void configure(const AllocatorConfig& config);
  [[nodiscard]] const Policy& policy() const { return policy_; }

  [[nodiscard]] Choice choose(size_t bytes, Stream& stream) {
    const size_t size = policy_.round(bytes);
    const size_t slot = slot_of(size, stream);
    if (slot < shortcuts_.size() && shortcuts_[slot] != nullptr) [[likely]] {
      return {shortcuts_[slot], size};
    }
    return look_up(bytes, stream);
  }

  // The pools that may give up memory: all but those of a private pool that has an owner.
  [[nodiscard]] std::vector<Pool*> releasable() const;
  [[nodiscard]] const std::vector<std::unique_ptr<Pool>>& all() const { return pools_; }
  // A cached chunk from a private pool that lends, or null.
  [[nodiscard]] Chunk* borrow(const Choice& choice, const Stream& stream) const;

  // A private pool exists from its first `retain`, and keeps its memory until the last `release`.
  // `release` and `end_diversion` throw std::invalid_argument for a pool that they do not know.
  void retain(PoolId id, const PrivatePoolTraits& traits);
  void release(PoolId id);
  [[nodiscard]] int owner_count(PoolId id) const;
  void begin_diversion(PoolDiversion diversion);  // Retains the pool too.
  void end_diversion(PoolId id);
  // Counts captures that no diversion stands for.
  void count_captures(int change) { other_captures_ = std::max(other_captures_ + change, 0); }
  [[nodiscard]] bool is_capturing() const;
  // Changes the traits of a pool that has an owner.
  [[nodiscard]] PrivatePoolTraits& traits_of(PoolId id);

  // Forgets released private pools that hold no memory. Nobody may hold a pointer to one.
  void drop_empty_private_pools();

 private:
  struct PrivatePool {
    PrivatePoolTraits traits;
    int owners = 0;
  };

  [[nodiscard]] size_t slot_of(size_t size, const Stream& stream) const {
    return (static_cast<size_t>(stream.id()) * Policy::kLanes) + policy_.lane_of(size);
  }
  Choice look_up(size_t bytes, Stream& stream);
  Pool* find_or_make(const PoolKey& key, const Policy& policy);

  // Remembers `look_up`, and is empty while there are diversions.
  std::vector<Pool*> shortcuts_;
  Policy policy_;
  Policy private_policy_;
  PoolParts parts_;
  std::vector<std::unique_ptr<Pool>> pools_;
  std::map<PoolId, PrivatePool> private_pools_;
  std::vector<PoolDiversion> diversions_;  // The newest that accepts a request wins.
  int other_captures_ = 0;
};

}  // namespace dipu
