#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>

#include "dipu/core/memory/async_pool.h"
#include "dipu/core/memory/brief_lock.h"
#include "dipu/core/memory/out_of_memory.h"
#include "dipu/core/memory/pool_table.h"
#include "dipu/core/memory/snapshot.h"
#include "dipu/core/support/error.h"

namespace dipu {

// A cache over one device's memory, or over pinned memory, which a Policy turns into TORCH, BF, BS
// or RAW. It adds to the pools what they share: the lock, streams, statistics, and the steps that
// reclaim memory (reclaim.cpp). Thread-safe.
class CachingAllocator {
 public:
  CachingAllocator(Device& device, const AllocatorConfig& config);
  // For pinned memory, which the streams of any device may use.
  CachingAllocator(const Vendor& vendor, const AllocatorConfig& config);
  // For tests and tools, which free their blocks first. The process's own are never destroyed.
  ~CachingAllocator();
  CachingAllocator(const CachingAllocator&) = delete;
  CachingAllocator& operator=(const CachingAllocator&) = delete;

  // `bytes` is above 0. Work queued on `stream` may use the block at once. Throws OutOfMemory.
  [[nodiscard]] Block* allocate(size_t bytes, Stream& stream);
  // Work that is already queued may still use the block. Does nothing once the process is retired.
  void free(Block* block) noexcept;
  // Keeps the block from being reused, after its free, until `stream` has done its work so far.
  void record_use(Block* block, Stream& stream);
  // Returns unused memory to the vendor, after the work on it. Does nothing during a capture.
  void empty_cache();
  [[nodiscard]] bool holds(const void* address);

  // The live block that covers `address`, or null. Walks the block's whole segment.
  [[nodiscard]] Block* block_at(const void* address);

  // Like `allocate`, at an address that the cache has free, for the stream of the pool that it is
  // in. Throws std::invalid_argument if the bytes are not free. `size` of 0 rounds `bytes` as
  // usual.
  [[nodiscard]] Block* allocate_at(void* address, size_t bytes, size_t size = 0);
  // `record_use` for every live block of a private pool.
  void record_use_of_pool(PoolId id, Stream& stream);
  // Those that are live or parked, by address.
  [[nodiscard]] std::vector<BlockPicture> blocks_in(PoolId id);
  // What the vendor knows as the memory of a live block: its allocation, or the pages that it
  // meets.
  [[nodiscard]] Extent extent_of(const Block* block);
  // The largest free block outside private pools.
  [[nodiscard]] size_t largest_gap();

  // Null for pinned memory.
  [[nodiscard]] Device* device() const { return source_.device(); }
  [[nodiscard]] bool has_virtual_memory() const { return source_.granularity() > 0; }
  // Whether TORCH's pools take pages, under the options in force.
  [[nodiscard]] bool uses_pages();
  [[nodiscard]] AllocatorConfig config();
  void set_options(const AllocatorOptions& options);
  // Off: new blocks are RAW's.
  void set_caching(bool is_on);
  // The share of the device that may be reserved, from 0 to 1.
  void set_memory_fraction(double fraction);
  [[nodiscard]] double memory_fraction();

  // Both first take in the parked blocks that are ready.
  [[nodiscard]] Statistics statistics();
  // `also` runs at the same instant, under the lock.
  [[nodiscard]] std::vector<SegmentPicture> snapshot(const std::function<void()>& also = {});
  void reset_peaks();
  void reset_accumulated();
  void set_counts_sizes(bool is_on);
  // For a profiler: cheaper than `statistics`.
  [[nodiscard]] std::pair<size_t, size_t> allocated_and_reserved();
  // The bytes that a live block counts for.
  [[nodiscard]] static size_t size_of(const Block* block) {
    return static_cast<const Chunk*>(block)->allocated();
  }

  // See PoolTable. The last `release_pool` also gives up what the pool has cached.
  void retain_pool(PoolId id, const PrivatePoolTraits& traits = {});
  void release_pool(PoolId id);
  // The two halves of that. The second does nothing to a pool that has an owner.
  void disown_pool(PoolId id);
  void empty_pool(PoolId id);
  [[nodiscard]] int pool_owner_count(PoolId id);
  void begin_diversion(PoolDiversion diversion);
  void end_diversion(PoolId id);
  void count_captures(int change);
  void set_pool_trait(PoolId id, bool PrivatePoolTraits::* trait, bool is_on);

  void add_watcher(Watcher& watcher);
  void remove_watcher(Watcher& watcher);

 private:
  using Lock = std::unique_lock<BriefLock>;
  using Choice = PoolTable::Choice;

  CachingAllocator(const Vendor& vendor, Device* device, const AllocatorConfig& config);

  void reconfigure();
  Chunk* chunk_at(const void* address);
  void share_with(Lock lock, Chunk* chunk, Stream& stream);
  void count_allocation(Chunk* chunk, size_t bytes, size_t size);
  void park(Chunk* chunk);
  void finish_free(Chunk* chunk);
  void announce(MemoryAction action, const Chunk& chunk);
  void collect();

  // In reclaim.cpp. Those that take the lock release it while they wait.
  class Reclaiming;
  Chunk* allocate_after_miss(Lock& lock, Choice choice, size_t bytes, Stream& stream);
  Chunk* sleep_for_backlog(Lock& lock, const Choice& choice);
  void trim_before_growth(Lock& lock, const Choice& choice);
  Chunk* reclaim_nearby(Lock& lock, const Choice& choice, const Stream& own);
  Chunk* reclaim_everything(Lock& lock, const std::function<Chunk*()>& attempt);
  Chunk* reclaim_from_neighbours(Lock& lock, const Choice& choice);
  size_t shed(Pool& pool, size_t bytes);
  void release_or_postpone(Chunk* chunk);
  void release_postponed();
  void release_postponed_if_idle();
  void wait_and_release_postponed(Lock& lock);
  void release_after_whole_device(Lock& lock);
  void make_owed_frees(Lock& lock);
  void run_device_wide(Lock& lock, const std::function<void()>& action);
  void wait_for_device_wide_calls(Lock& lock);
  void wait(Lock& lock, const std::function<bool()>& is_done);
  [[noreturn]] void give_up(const Choice& choice, size_t bytes);

  BriefLock lock_;
  bool has_streams_;
  bool counts_sizes_ = true;
  bool is_caching_ = true;
  int reclaiming_threads_ = 0;
  int device_wide_calls_ = 0;  // In progress. Any would spoil a capture.
  std::unique_ptr<Watcher> recycle_reporter_;
  Watchers watchers_;
  ChunkStore store_;
  AsyncPool parked_;
  std::vector<Chunk*> postponed_;  // Retiring chunks that wait for all of the device's streams.
  Statistics statistics_;
  MemorySource source_;
  PoolTable pools_;
  AllocatorConfig config_;
  double memory_fraction_ = 1;
  std::optional<Event> handover_;  // Orders another stream after a shared pool's.
};

}  // namespace dipu
