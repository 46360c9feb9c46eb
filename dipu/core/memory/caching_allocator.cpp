#include "dipu/core/memory/caching_allocator.h"

#include <stdexcept>

#include "dipu/core/memory/watchers/recycle_reporter.h"
#include "dipu/core/runtime/process.h"
#include "dipu/core/support/text.h"

namespace dipu {

CachingAllocator::CachingAllocator(const Vendor& vendor, Device* device,
                                   const AllocatorConfig& config)
    : has_streams_(device != nullptr && device->is_asynchronous()),
      store_(*this),
      source_(vendor, device, store_, statistics_, watchers_),
      pools_(config, {&store_, &source_, &statistics_}),
      config_(config) {
  source_.set_defers_frees(config.frees_wait);
}

CachingAllocator::CachingAllocator(Device& device, const AllocatorConfig& config)
    : CachingAllocator(device.vendor(), &device, config) {
  set_memory_fraction(config.options.memory_fraction.value_or(1));
  if (device.vendor()->checks != nullptr) {
    recycle_reporter_ = std::make_unique<RecycleReporter>(device);
    add_watcher(*recycle_reporter_);
  }
}

CachingAllocator::CachingAllocator(const Vendor& vendor, const AllocatorConfig& config)
    : CachingAllocator(vendor, nullptr, config) {}

CachingAllocator::~CachingAllocator() {
  try {
    empty_cache();
  } catch (const std::exception& error) {
    notice(error.what());
  }
}

[[gnu::always_inline]] inline void CachingAllocator::count_allocation(Chunk* chunk, size_t bytes,
                                                                      size_t size) {
  const Pool& pool = *chunk->pool;
  chunk->requested = bytes;
  chunk->slack = static_cast<uint32_t>(chunk->size - size);
  const bool is_large = pool.is_large();
  statistics_.blocks.add(is_large, 1);
  statistics_.block_bytes.add(is_large, size);
  statistics_.requested_bytes.add(is_large, bytes);
  if (statistics_.parked_blocks.current() > 0) [[unlikely]] {
    statistics_.update_active();
  }
  if (pool.is_oversize()) statistics_.oversize_blocks.add(true, 1);
  if (counts_sizes_) statistics_.allocated_sizes.add(size);
  if (!watchers_.empty()) [[unlikely]] {
    announce(MemoryAction::kAllocate, *chunk);
  }
}

Block* CachingAllocator::allocate(size_t bytes, Stream& stream) {
  Lock lock(lock_);
  if (parked_.length() > 0) [[unlikely]] {
    collect();
  }
  const Choice choice = pools_.choose(bytes, stream);
  Chunk* chunk = choice.pool->take(choice.size);
  if (chunk == nullptr) [[unlikely]] {
    chunk = allocate_after_miss(lock, choice, bytes, stream);
  }
  const Pool& pool = *chunk->pool;

  // BF counts the rounded request, and the others the whole block.
  count_allocation(chunk, bytes, pool.key().kind == PoolKind::kArena ? choice.size : chunk->size);
  if (has_streams_ && pool.stream() != &stream) [[unlikely]] {
    share_with(std::move(lock), chunk, stream);
  }
  return chunk;
}

Block* CachingAllocator::allocate_at(void* address, size_t bytes, size_t size) {
  const std::scoped_lock lock(lock_);
  collect();
  if (size == 0) size = pools_.policy().round(bytes);
  char* const begin = static_cast<char*>(address);
  Chunk* const around = chunk_at(address);
  const bool fits = around != nullptr && around->state == ChunkState::kFree &&
                    size <= static_cast<size_t>(around->end() - begin) &&
                    (begin - around->begin()) % kGranule == 0;
  Chunk* const chunk = fits ? around->pool->take_at(around, begin, size) : nullptr;
  if (chunk == nullptr) {
    throw std::invalid_argument(
        concat("The cache has no free block of ", size, " bytes at ", address, '.'));
  }
  count_allocation(chunk, bytes, size);
  return chunk;
}

// A pool that all streams share is safe in one stream's order. Any other stream must wait for that
// one before it uses a block, and be waited for afterwards.
void CachingAllocator::share_with(Lock lock, Chunk* chunk, Stream& stream) {
  try {
    std::optional<Event> for_this_thread;
    if (const Stream* home = chunk->pool->stream()) {
      if (!handover_) handover_.emplace(stream.device());
      handover_->record(*home);
      if (!stream.try_to_wait(*handover_)) for_this_thread.swap(handover_);
    }
    add_user(*chunk, stream);
    lock.unlock();
    if (for_this_thread) for_this_thread->synchronize();
  } catch (...) {
    if (lock) lock.unlock();
    free(chunk);
    throw;
  }
}

inline void CachingAllocator::finish_free(Chunk* chunk) {
  Pool& pool = *chunk->pool;
  statistics_.requested_bytes.subtract(pool.is_large(), chunk->requested);
  if (!watchers_.empty()) [[unlikely]] {
    announce(MemoryAction::kFreeCompleted, *chunk);
  }
  pool.put(chunk);
}

void CachingAllocator::free(Block* block) noexcept {
  if (is_retired()) return;
  auto* chunk = static_cast<Chunk*>(block);
  try {
    Lock lock(lock_);
    const Pool& pool = *chunk->pool;
    statistics_.blocks.subtract(pool.is_large(), 1);
    statistics_.block_bytes.subtract(pool.is_large(), chunk->allocated());
    if (pool.is_oversize()) statistics_.oversize_blocks.subtract(true, 1);
    if (counts_sizes_) statistics_.freed_sizes.add(chunk->allocated());
    if (!watchers_.empty()) [[unlikely]] {
      announce(MemoryAction::kFreeRequested, *chunk);
    }
    if (chunk->has_users) [[unlikely]] {
      park(chunk);
    } else {
      finish_free(chunk);
    }
    if (source_.owes_frees()) [[unlikely]] {
      make_owed_frees(lock);
    }
  } catch (const std::exception& error) {
    notice(concat("a free failed. ", error.what()));
  }
}

void CachingAllocator::park(Chunk* chunk) {
  const bool is_uncached = chunk->pool->key().kind == PoolKind::kUncached;
  chunk->state = ChunkState::kParked;
  statistics_.parked_blocks.add(chunk->pool->is_large(), 1);
  statistics_.parked_bytes.add(chunk->pool->is_large(), chunk->allocated());
  parked_.park(chunk);
  announce(MemoryAction::kParked, *chunk);
  if (is_uncached) collect();
}

void CachingAllocator::collect() {
  while (Chunk* chunk = parked_.collect()) {
    if (chunk->state == ChunkState::kRetiring) {
      release_or_postpone(chunk);
    } else {
      statistics_.parked_blocks.subtract(chunk->pool->is_large(), 1);
      statistics_.parked_bytes.subtract(chunk->pool->is_large(), chunk->allocated());
      finish_free(chunk);
    }
  }
  release_postponed_if_idle();
  if (reclaiming_threads_ == 0) source_.release_spare_pages();
}

void CachingAllocator::announce(MemoryAction action, const Chunk& chunk) {
  MemoryEvent event = chunk.pool->event(action, chunk.address, chunk.requested);
  event.was_parked = chunk.state == ChunkState::kParked;
  tell(watchers_, event);
}

void CachingAllocator::record_use(Block* block, Stream& stream) {
  auto* chunk = static_cast<Chunk*>(block);
  if (!stream.device().is_asynchronous() || chunk->pool->stream() == &stream) return;
  if (stream.only_captures()) return;  // A graph keeps its memory until it has been replayed.
  const std::scoped_lock lock(lock_);
  add_user(*chunk, stream);
}

void CachingAllocator::record_use_of_pool(PoolId id, Stream& stream) {
  if (!stream.device().is_asynchronous()) return;
  const std::scoped_lock lock(lock_);
  for (const auto& [start, segment] : source_.segments()) {
    if (segment.pool->key().id != id || segment.pool->stream() == &stream) continue;
    for (Chunk* chunk = segment.above; chunk != &segment; chunk = chunk->above) {
      if (chunk->state == ChunkState::kLive) add_user(*chunk, stream);
    }
  }
}

bool CachingAllocator::holds(const void* address) {
  if (is_retired()) return false;
  const std::scoped_lock lock(lock_);
  return source_.segment_at(address) != nullptr;
}

Chunk* CachingAllocator::chunk_at(const void* address) {
  const Segment* segment = source_.segment_at(address);
  if (segment == nullptr) return nullptr;
  Chunk* chunk = segment->above;
  while (chunk->end() <= address) chunk = chunk->above;
  return chunk;
}

Block* CachingAllocator::block_at(const void* address) {
  const std::scoped_lock lock(lock_);
  Chunk* chunk = chunk_at(address);
  return chunk != nullptr && chunk->state == ChunkState::kLive ? chunk : nullptr;
}

std::vector<BlockPicture> CachingAllocator::blocks_in(PoolId id) {
  const std::scoped_lock lock(lock_);
  collect();
  return active_blocks_of(source_, id);
}

Extent CachingAllocator::extent_of(const Block* block) {
  const std::scoped_lock lock(lock_);
  const auto& chunk = *static_cast<const Chunk*>(block);
  const Segment& segment = *source_.segment_at(chunk.address);
  if (segment.page_bytes == 0) return {segment.begin(), segment.size};
  const size_t first = round_down(chunk.begin() - segment.begin(), segment.page_bytes);
  const size_t last = round_up(chunk.end() - segment.begin(), segment.page_bytes);
  return {segment.begin() + first, last - first, true};
}

size_t CachingAllocator::largest_gap() {
  const std::scoped_lock lock(lock_);
  size_t largest = 0;
  for (const auto& pool : pools_.all()) {
    if (pool->key().id == PoolId{}) largest = std::max(largest, pool->largest_gap());
  }
  return largest;
}

bool CachingAllocator::uses_pages() {
  const std::scoped_lock lock(lock_);
  return source_.uses_pages(config_.options.expandable_segments);
}

AllocatorConfig CachingAllocator::config() {
  const std::scoped_lock lock(lock_);
  return config_;
}

void CachingAllocator::reconfigure() {
  AllocatorConfig in_force = config_;
  if (!is_caching_) in_force.algorithm = Algorithm::kRaw;
  pools_.configure(in_force);
}

void CachingAllocator::set_options(const AllocatorOptions& options) {
  if (options.memory_fraction) set_memory_fraction(*options.memory_fraction);
  const std::scoped_lock lock(lock_);
  config_.options = options;
  reconfigure();
}

void CachingAllocator::set_caching(bool is_on) {
  const std::scoped_lock lock(lock_);
  is_caching_ = is_on;
  reconfigure();
}

void CachingAllocator::set_memory_fraction(double fraction) {
  if (!(fraction >= 0 && fraction <= 1)) {  // NOLINT(readability-simplify-boolean-expr): NaN.
    throw std::invalid_argument(concat("A memory fraction is from 0 to 1, not ", fraction, '.'));
  }
  const std::scoped_lock lock(lock_);
  memory_fraction_ = fraction;
  source_.set_limit(static_cast<size_t>(fraction * static_cast<double>(source_.capacity())));
}

double CachingAllocator::memory_fraction() {
  const std::scoped_lock lock(lock_);
  return memory_fraction_;
}

Statistics CachingAllocator::statistics() {
  const std::scoped_lock lock(lock_);
  collect();
  statistics_.update_active();
  return statistics_;
}

std::vector<SegmentPicture> CachingAllocator::snapshot(const std::function<void()>& also) {
  const std::scoped_lock lock(lock_);
  collect();
  statistics_.update_active();
  if (also) also();
  tell(watchers_, {.action = MemoryAction::kSnapshot,
                   .size = static_cast<size_t>(statistics_.active_bytes.current())});
  return picture_of(source_);
}

void CachingAllocator::reset_peaks() {
  const std::scoped_lock lock(lock_);
  statistics_.reset_peaks();
}

void CachingAllocator::reset_accumulated() {
  const std::scoped_lock lock(lock_);
  statistics_.reset_accumulated();
}

void CachingAllocator::set_counts_sizes(bool is_on) {
  const std::scoped_lock lock(lock_);
  counts_sizes_ = is_on;
}

std::pair<size_t, size_t> CachingAllocator::allocated_and_reserved() {
  const std::scoped_lock lock(lock_);
  return {statistics_.block_bytes.current(), source_.reserved()};
}

void CachingAllocator::retain_pool(PoolId id, const PrivatePoolTraits& traits) {
  const std::scoped_lock lock(lock_);
  pools_.retain(id, traits);
}

int CachingAllocator::pool_owner_count(PoolId id) {
  const std::scoped_lock lock(lock_);
  return pools_.owner_count(id);
}

void CachingAllocator::begin_diversion(PoolDiversion diversion) {
  Lock lock(lock_);
  if (diversion.is_capture) wait_for_device_wide_calls(lock);
  pools_.begin_diversion(std::move(diversion));
  parked_.set_paused(pools_.is_capturing());
}

void CachingAllocator::end_diversion(PoolId id) {
  const std::scoped_lock lock(lock_);
  pools_.end_diversion(id);
  parked_.set_paused(pools_.is_capturing());
}

void CachingAllocator::count_captures(int change) {
  const std::scoped_lock lock(lock_);
  pools_.count_captures(change);
  parked_.set_paused(pools_.is_capturing());
}

void CachingAllocator::set_pool_trait(PoolId id, bool PrivatePoolTraits::* trait, bool is_on) {
  const std::scoped_lock lock(lock_);
  pools_.traits_of(id).*trait = is_on;
}

void CachingAllocator::add_watcher(Watcher& watcher) {
  const std::scoped_lock lock(lock_);
  if (std::ranges::find(watchers_, &watcher) == watchers_.end()) watchers_.push_back(&watcher);
}

void CachingAllocator::remove_watcher(Watcher& watcher) {
  const std::scoped_lock lock(lock_);
  std::erase(watchers_, &watcher);
}

}  // namespace dipu
