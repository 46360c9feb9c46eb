// What the bridge tells of its memory, in PyTorch's structures and together with the original's.
#include <torch/csrc/profiler/combined_traceback.h>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/memory/allocator_bridge.h"
#include "dipu/backend/memory/watchers.h"
#include "dipu/backend/native_cuda/bridge.h"

namespace dipu::backend::native_cuda {
namespace {

using torch_cuda::DeviceStats;
using torch_cuda::TraceEntry;
using TorchStat = c10::CachingAllocator::Stat;

constexpr auto kActions = std::to_array<std::pair<MemoryAction, TraceEntry::Action>>({
    {MemoryAction::kAllocate, TraceEntry::ALLOC},
    {MemoryAction::kFreeRequested, TraceEntry::FREE_REQUESTED},
    {MemoryAction::kFreeCompleted, TraceEntry::FREE_COMPLETED},
    {MemoryAction::kSegmentAllocate, TraceEntry::SEGMENT_ALLOC},
    {MemoryAction::kSegmentFree, TraceEntry::SEGMENT_FREE},
    {MemoryAction::kSegmentMap, TraceEntry::SEGMENT_MAP},
    {MemoryAction::kSegmentUnmap, TraceEntry::SEGMENT_UNMAP},
    {MemoryAction::kSnapshot, TraceEntry::SNAPSHOT},
    {MemoryAction::kOutOfMemory, TraceEntry::OOM},
#if DIPU_TORCH_AT_LEAST(2, 14)
    {MemoryAction::kAnnotate, TraceEntry::ANNOTATE},
#endif
});

void* stream_from(uintptr_t handle) {
  return reinterpret_cast<void*>(handle);  // NOLINT(performance-no-int-to-ptr)
}

DeviceIndex index_of(const CachingAllocator& cache) { return label_of(*cache.device()).index(); }

// None for an action that PyTorch has no name for.
std::optional<TraceEntry> entry_for(const MemoryEvent& event, DeviceIndex device) {
  for (const auto& [ours, theirs] : kActions) {
    if (ours != event.action) continue;
    return TraceEntry(theirs, device, event.address, event.size, stream_from(event.stream),
                      event.pool, c10::getApproximateTime());
  }
  return std::nullopt;
}

class Tracker final : public Watcher {
 public:
  // For the life of the process.
  static void attach(CachingAllocator& cache, const torch_cuda::AllocatorTraceTracker& tell) {
    cache.add_watcher(*new Tracker(index_of(cache), tell));
  }

  void observe(const MemoryEvent& event) override {
    if (const auto entry = entry_for(event, device_)) tell_(*entry);
  }

 private:
  Tracker(DeviceIndex device, torch_cuda::AllocatorTraceTracker tell)
      : device_(device), tell_(std::move(tell)) {}

  DeviceIndex device_;
  torch_cuda::AllocatorTraceTracker tell_;
};

std::shared_ptr<c10::GatheredContext> stack_of(const History::Context& context) {
  return context ? static_cast<const CallSite*>(context.get())->stack : nullptr;
}

std::shared_ptr<c10::GatheredContext> stack_at(
    const std::unordered_map<uintptr_t, History::Context>& contexts, uintptr_t address) {
  const auto found = contexts.find(address);
  return found != contexts.end() ? stack_of(found->second) : nullptr;
}

torch_cuda::SegmentInfo describe(const SegmentPicture& segment, DeviceIndex device,
                                 const History::Record& record) {
  torch_cuda::SegmentInfo info{
      .device = device,
      .address = segment.address,
      .total_size = segment.size,
      .stream = stream_from(segment.stream),
      .is_large = segment.is_large,
      .is_expandable = segment.is_expandable,
      .owner_private_pool_id = segment.pool,
      .context_when_allocated = stack_at(record.segments, segment.address)};
  for (const BlockPicture& block : segment.blocks) {
    const bool is_live = block.state == ChunkState::kLive;
    const bool is_active = block.state != ChunkState::kFree;
    info.allocated_size += is_live ? block.size : 0;
    info.active_size += is_active ? block.size : 0;
    info.requested_size += block.requested;
    info.blocks.push_back({.size = block.size,
                           .requested_size = block.requested,
                           .allocated = is_live,
                           .active = is_active,
                           .context_when_allocated = stack_at(record.blocks, block.address)});
  }
  return info;
}

void add_events(std::vector<TraceEntry>& trace, const History::Record& record, DeviceIndex device) {
  std::erase_if(trace, [](const TraceEntry& each) { return each.action_ == TraceEntry::SNAPSHOT; });
  std::vector<TraceEntry> ours;
  for (const auto& [event, microseconds, context] : record.entries) {
    std::optional<TraceEntry> entry = entry_for(event, device);
    if (!entry) continue;
    entry->time_.t_ = microseconds;
    entry->compile_context_ = "N/A";
    if (const auto* site = static_cast<const CallSite*>(context.get())) {
      entry->user_metadata_ = site->metadata;
      if (site->shows_stack_in_events) entry->context_ = site->stack;
    }
    ours.push_back(std::move(*entry));
  }
  const auto time = [](const TraceEntry& each) { return each.time_.t_; };
  const std::vector<TraceEntry> theirs = std::exchange(trace, {});
  std::ranges::merge(ours, theirs, std::back_inserter(trace), {}, time, time);
}

// The sum of two peaks is an upper bound.
template <typename Counted>
void add(TorchStat& total, const Counted& more) {
  total.current += more.current;
  total.peak += more.peak;
  total.allocated += more.allocated;
  total.freed += more.freed;
}

void add(DeviceStats& total, const DeviceStats& more) {
  for (const auto field : {&DeviceStats::allocation, &DeviceStats::segment, &DeviceStats::active,
                           &DeviceStats::inactive_split, &DeviceStats::allocated_bytes,
                           &DeviceStats::reserved_bytes, &DeviceStats::active_bytes,
                           &DeviceStats::inactive_split_bytes, &DeviceStats::requested_bytes}) {
    for (size_t i = 0; i < (total.*field).size(); ++i) add((total.*field)[i], (more.*field)[i]);
  }
  for (const auto field : {&DeviceStats::num_alloc_retries, &DeviceStats::num_ooms,
                           &DeviceStats::num_device_alloc, &DeviceStats::num_device_free}) {
    total.*field += more.*field;
  }
}

}  // namespace

CachingAllocator& Bridge::open_cache(DeviceIndex device) {
  CachingAllocator& cache = device_cache(device_at(device));
  const std::scoped_lock lock(mutex_);
  if (caches_[index_of(cache)] == nullptr) {
    tell_pytorch_of_pages();
    for (const auto& tracker : trackers_) Tracker::attach(cache, tracker);
    caches_[index_of(cache)] = &cache;
  }
  return cache;
}

void Bridge::attachAllocatorTraceTracker(torch_cuda::AllocatorTraceTracker tracker) {
  original_->attachAllocatorTraceTracker(tracker);
  const std::scoped_lock lock(mutex_);
  for (CachingAllocator* cache : caches_) {
    if (cache != nullptr) Tracker::attach(*cache, tracker);
  }
  trackers_.push_back(std::move(tracker));
}

void Bridge::attachOutOfMemoryObserver(torch_cuda::OutOfMemoryObserver observer) {
  original_->attachOutOfMemoryObserver(observer);
  const std::scoped_lock lock(mutex_);
  out_of_memory_observers_.push_back(std::move(observer));
}

void Bridge::raise(const OutOfMemory& error, CachingAllocator& cache, size_t bytes) {
  report_out_of_memory(cache, bytes);
  std::unique_lock lock(mutex_);
  const auto observers = out_of_memory_observers_;
  lock.unlock();
  for (const auto& observer : observers) {
    const DipuDeviceInfo info = cache.device()->query_info();
    const double allowed = static_cast<double>(info.total_memory) * cache.memory_fraction();
    observer(index_of(cache), bytes, static_cast<size_t>(allowed), info.free_memory);
  }
  C10_THROW_ERROR(OutOfMemoryError, error.what());
}

DeviceStats Bridge::getDeviceStats(DeviceIndex device) {
  const DeviceStats custom = original_->getDeviceStats(device);
  DeviceStats stats = static_cast<c10::DeviceAllocator*>(device_memory())->getDeviceStats(device);
  add(stats, custom);
#if DIPU_TORCH_AT_LEAST(2, 13)
  stats.reserved_bytes_by_private_pools = custom.reserved_bytes_by_private_pools;
  for (const auto& [pool, gauge] : cache_at(device).statistics().reserved_by_private_pool) {
    auto& [all, small, large] = stats.reserved_bytes_by_private_pools[pool];
    add(all, gauge.all());
    add(small, gauge.small());
    add(large, gauge.large());
  }
#endif
  return stats;
}

void Bridge::resetAccumulatedStats(DeviceIndex device) {
  original_->resetAccumulatedStats(device);
  cache_at(device).reset_accumulated();
}

void Bridge::resetPeakStats(DeviceIndex device) {
  original_->resetPeakStats(device);
  cache_at(device).reset_peaks();
}

torch_cuda::SnapshotInfo Bridge::snapshot(MempoolId_t pool, bool includes_events) {
  torch_cuda::SnapshotInfo taken = original_->snapshot(pool, includes_events);
  for (CachingAllocator* cache : existing_caches()) {
    if (cache->device() == nullptr) continue;
    const DeviceIndex device = index_of(*cache);
    History::Record record;
    for (const SegmentPicture& segment :
         cache->snapshot([&] { record = history_of(*cache).record(); })) {
      if (pool != MempoolId_t{} && PoolId(pool) != segment.pool) continue;
      taken.segments.push_back(describe(segment, device, record));
      taken.config_metadata.expandable_segments |= segment.is_expandable;
    }
    if (includes_events) add_events(taken.device_traces.at(device), record, device);
  }
  return taken;
}

std::vector<torch_cuda::StreamSegmentSize> Bridge::getExpandableSegmentSizes(DeviceIndex device) {
  std::vector<torch_cuda::StreamSegmentSize> sizes = original_->getExpandableSegmentSizes(device);
  for (const SegmentPicture& segment : cache_at(device).snapshot()) {
    if (!segment.is_expandable) continue;
    sizes.emplace_back(static_cast<cudaStream_t>(stream_from(segment.stream)), !segment.is_large,
                       segment.size);
  }
  return sizes;
}

bool Bridge::isHistoryEnabled() { return call_site_plan().is_on; }

void Bridge::recordHistory(bool is_on, torch_cuda::CreateContextFn take_stack, size_t length,
                           torch_cuda::RecordContext level, bool starts_afresh,
                           const std::vector<std::string>& skipped) {
  original_->recordHistory(is_on, take_stack, length, level, starts_afresh, skipped);
  HistoryPlan plan{.includes_devices = is_on, .length = std::max<size_t>(length, 1)};
  for (const std::string& name : skipped) {
    const TraceEntry::Action action = c10::CachingDeviceAllocator::parseTraceEntryAction(name);
    for (const auto& [ours, theirs] : kActions) {
      if (theirs == action) plan.skipped.push_back(ours);
    }
  }
  set_stack_source(take_stack);
  start_history({is_on, static_cast<StackLevel>(level)}, plan, starts_afresh);
}

void Bridge::setUserMetadata(const std::string& metadata) {
  original_->setUserMetadata(metadata);
  thread_metadata() = metadata;
}

std::string Bridge::getUserMetadata() { return thread_metadata(); }

#if DIPU_TORCH_AT_LEAST(2, 12)
std::shared_ptr<c10::GatheredContext> Bridge::getContextForPointer(const void* address) {
  const Block* block = blocks_.find(address);
  if (block == nullptr) return original_->getContextForPointer(address);
  return stack_of(history_of(cache_of(block)).context_of(reinterpret_cast<uintptr_t>(address)));
}
#endif

#if DIPU_TORCH_AT_LEAST(2, 14)
void Bridge::annotateMemory(const void* address, const std::string& note) {
  const Block* block = blocks_.find(address);
  block != nullptr ? annotate_block(*block, note) : original_->annotateMemory(address, note);
}
#endif

}  // namespace dipu::backend::native_cuda
