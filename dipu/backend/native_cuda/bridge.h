#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <array>

#include "dipu/backend/base/torch_release.h"
#include "dipu/backend/native_cuda/block_index.h"
#include "dipu/backend/native_cuda/custom_pools.h"
#include "dipu/core/memory/process_allocators.h"
#include "dipu/core/runtime/process.h"

namespace dipu::backend::native_cuda {

namespace torch_cuda = c10::cuda::CUDACachingAllocator;
using c10::DataPtr;
using c10::DeviceIndex;
using c10::MempoolId_t;
using torch_cuda::CUDAAllocator;

// dipu's caches as the allocator of PyTorch's CUDA library. A process has one, and never destroys
// it.
//
// PyTorch's own allocator stays behind it, and is told of every pool and capture. It serves the
// pools that have a custom allocator, and opens the memory that it can from other processes.
class Bridge final : public CUDAAllocator {
 public:
  Bridge(CUDAAllocator& original, bool (*is_exiting)());

  // Blocks and settings, in bridge.cpp.

  DataPtr allocate(size_t bytes) override;
  void* raw_alloc(size_t bytes) override;
  void* raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override;
  void raw_delete(void* address) override;
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override;
  using CUDAAllocator::recordStream;
  void recordStream(const DataPtr& memory, c10::cuda::CUDAStream stream) override;
  void* getBaseAllocation(void* address, size_t* size) override;
  void copy_data(void* destination, const void* source, size_t bytes) const override;
  void emptyCache(MempoolId_t pool) override;
  void cacheInfo(DeviceIndex device, size_t* largest_block) override;
  double getMemoryFraction(DeviceIndex device) override;
  void setMemoryFraction(double fraction, DeviceIndex device) override;
  void enable(bool is_on) override { set_device_caching(is_on); }
  [[nodiscard]] bool isEnabled() const override { return is_device_caching(); }
  void init(int device_count) override;
  bool initialized() override { return original_->initialized(); }
  // Libraries ask in order to learn whether the statistics are those of a caching allocator.
  std::string name() override { return original_->name(); }

  // Private pools, captures and checkpoints, in pools.cpp.

  void createOrIncrefPool(DeviceIndex device, MempoolId_t pool,
                          std::shared_ptr<CUDAAllocator> custom) override;
  void releasePool(DeviceIndex device, MempoolId_t pool) override;
  int getPoolUseCount(DeviceIndex device, MempoolId_t pool) override;
  void setUseOnOOM(DeviceIndex device, MempoolId_t pool, bool lends) override;
  void setNoSplit(DeviceIndex device, MempoolId_t pool) override;
  void beginAllocateToPool(DeviceIndex device, MempoolId_t pool,
                           std::function<bool(cudaStream_t)> filter) override;
  void endAllocateToPool(DeviceIndex device, MempoolId_t pool) override;
  bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t pool,
                                const std::unordered_set<void*>& expected) override;
  std::shared_ptr<torch_cuda::AllocatorState> getCheckpointState(DeviceIndex device,
                                                                 MempoolId_t pool) override;
  torch_cuda::CheckpointDelta setCheckpointPoolState(
      DeviceIndex device, std::shared_ptr<torch_cuda::AllocatorState> state) override;
#if DIPU_TORCH_AT_LEAST(2, 13)
  void markCaptureBegin(DeviceIndex device) override;
  void markCaptureEnd(DeviceIndex device) override;
  DataPtr allocateWithAddress(size_t bytes, void* address) override;
#endif

  // Other devices and processes, in sharing.cpp.

  void enablePeerAccess(DeviceIndex device, DeviceIndex peer) override;
  cudaError_t memcpyAsync(void* destination, int to, const void* source, int from, size_t bytes,
                          cudaStream_t stream, bool are_peers) override;
  torch_cuda::ShareableHandle shareIpcHandle(void* address) override;
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override;

  // Statistics, history and observers, in reports.cpp.

  torch_cuda::DeviceStats getDeviceStats(DeviceIndex device) override;
  void resetAccumulatedStats(DeviceIndex device) override;
  void resetPeakStats(DeviceIndex device) override;
  torch_cuda::SnapshotInfo snapshot(MempoolId_t pool, bool includes_events) override;
  std::vector<torch_cuda::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex device) override;
  bool isHistoryEnabled() override;
  void recordHistory(bool is_on, torch_cuda::CreateContextFn take_stack, size_t length,
                     torch_cuda::RecordContext level, bool starts_afresh,
                     const std::vector<std::string>& skipped) override;
  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& note) override {
    original_->recordAnnotation(note);
  }
  void setUserMetadata(const std::string& metadata) override;
  std::string getUserMetadata() override;
  void attachOutOfMemoryObserver(torch_cuda::OutOfMemoryObserver observer) override;
  void attachAllocatorTraceTracker(torch_cuda::AllocatorTraceTracker tracker) override;
#if DIPU_TORCH_AT_LEAST(2, 12)
  std::shared_ptr<c10::GatheredContext> getContextForPointer(const void* address) override;
  void attachOomRejectionObserver(torch_cuda::OomRejectionObserver observer) override {
    original_->attachOomRejectionObserver(std::move(observer));
  }
#endif
#if DIPU_TORCH_AT_LEAST(2, 14)
  bool supportsUserMetadata() override { return true; }
  void annotateMemory(const void* address, const std::string& note) override;
#endif

 private:
  // Creates it if need be, with the trackers attached.
  CachingAllocator& cache_at(DeviceIndex device) {
    const bool is_known = device >= 0 && device < kMaxDevices && !is_retired();
    CachingAllocator* cache = is_known ? caches_[device].load(std::memory_order_acquire) : nullptr;
    return cache != nullptr ? *cache : open_cache(device);
  }
  CachingAllocator& open_cache(DeviceIndex device);
  static void tell_pytorch_of_pages();
  void* allocate_on(DeviceIndex device, cudaStream_t stream, size_t bytes);
  DataPtr own(void* address, DeviceIndex device) const;
  [[noreturn]] void raise(const OutOfMemory& error, CachingAllocator& cache, size_t bytes);

  static CachingAllocator& cache_of(const Block* block) { return *block->owner; }

  // Giving memory back waits for the whole card, which must not hold up an exit.
  [[nodiscard]] bool keeps_all_memory() const { return is_retired() || is_exiting_(); }

  CUDAAllocator* original_;
  bool (*is_exiting_)();
  BlockIndex blocks_;
  CustomPools custom_pools_;
  std::array<std::atomic<CachingAllocator*>, kMaxDevices> caches_{};

  std::mutex mutex_;  // For the two below, and for opening a cache.
  std::vector<torch_cuda::OutOfMemoryObserver> out_of_memory_observers_;
  std::vector<torch_cuda::AllocatorTraceTracker> trackers_;
};

}  // namespace dipu::backend::native_cuda
