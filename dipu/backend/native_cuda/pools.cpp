// The bridge's private pools. The original is told first, since it has PyTorch's checks.
#include <c10/cuda/CUDAGuard.h>

#include "dipu/backend/native_cuda/bridge.h"

namespace dipu::backend::native_cuda {
namespace {

// The blocks that were live in a pool. Their memory stays with it for as long as it has an owner.
struct Checkpoint final : torch_cuda::AllocatorState {
  MempoolId_t pool;
  std::vector<BlockPicture> blocks;
};

void* address_of(const BlockPicture& block) {
  return reinterpret_cast<void*>(block.address);  // NOLINT(performance-no-int-to-ptr)
}

std::vector<BlockPicture> live_blocks(CachingAllocator& cache, MempoolId_t pool) {
  TORCH_CHECK(cache.pool_owner_count(pool) > 0, "Memory pool (", pool.first, ", ", pool.second,
              ") does not exist, or was released already.");
  std::vector<BlockPicture> blocks = cache.blocks_in(pool);
  std::erase_if(blocks, [](const BlockPicture& each) { return each.state != ChunkState::kLive; });
  return blocks;
}

// PyTorch begins a graph's diversion just before the capture, with a filter that accepts only the
// streams being captured. The filters of other diversions accept the caller's own stream.
bool is_for_a_capture(DeviceIndex device, const CustomPools::Filter& filter) {
  cudaStream_t stream = c10::cuda::getCurrentCUDAStream(device);
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  if (stream != nullptr) C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone || !filter(stream);
}

}  // namespace

void Bridge::createOrIncrefPool(DeviceIndex device, MempoolId_t pool,
                                std::shared_ptr<CUDAAllocator> custom) {
  if (custom) custom_pools_.add({device, pool});
  original_->createOrIncrefPool(device, pool, std::move(custom));
  cache_at(device).retain_pool(pool);
}

// A graph may be destroyed while it runs, so its memory waits for `emptyCache` or a shortage.
void Bridge::releasePool(DeviceIndex device, MempoolId_t pool) {
  original_->releasePool(device, pool);
  if (!is_retired()) cache_at(device).disown_pool(pool);
}

int Bridge::getPoolUseCount(DeviceIndex device, MempoolId_t pool) {
  return cache_at(device).pool_owner_count(pool);
}

void Bridge::setUseOnOOM(DeviceIndex device, MempoolId_t pool, bool lends) {
  original_->setUseOnOOM(device, pool, lends);
  if (is_retired()) return;
  cache_at(device).set_pool_trait(pool, &PrivatePoolTraits::lends_when_out_of_memory, lends);
}

void Bridge::setNoSplit(DeviceIndex device, MempoolId_t pool) {
  original_->setNoSplit(device, pool);
  cache_at(device).set_pool_trait(pool, &PrivatePoolTraits::keeps_blocks_whole, true);
}

void Bridge::beginAllocateToPool(DeviceIndex device, MempoolId_t pool,
                                 std::function<bool(cudaStream_t)> filter) {
  CachingAllocator& cache = cache_at(device);
  const bool is_capture = is_for_a_capture(device, filter);
  original_->beginAllocateToPool(device, pool, filter);
  const auto accepts = [filter](const Stream& stream) {
    return filter(reinterpret_cast<cudaStream_t>(stream.native()));
  };
  cache.begin_diversion({pool, accepts, is_capture});
  custom_pools_.begin_diversion({device, pool}, std::move(filter));
}

void Bridge::endAllocateToPool(DeviceIndex device, MempoolId_t pool) {
  original_->endAllocateToPool(device, pool);
  custom_pools_.end_diversion({device, pool});
  cache_at(device).end_diversion(pool);
}

bool Bridge::checkPoolLiveAllocations(DeviceIndex device, MempoolId_t pool,
                                      const std::unordered_set<void*>& expected) {
  if (custom_pools_.has({device, pool})) {
    return original_->checkPoolLiveAllocations(device, pool, expected);
  }
  const std::vector<BlockPicture> blocks = live_blocks(cache_at(device), pool);
  return blocks.size() == expected.size() &&
         std::ranges::all_of(blocks, [&](const BlockPicture& block) {
           return expected.contains(address_of(block));
         });
}

std::shared_ptr<torch_cuda::AllocatorState> Bridge::getCheckpointState(DeviceIndex device,
                                                                       MempoolId_t pool) {
  if (custom_pools_.has({device, pool})) return original_->getCheckpointState(device, pool);
  auto checkpoint = std::make_shared<Checkpoint>();
  checkpoint->pool = pool;
  checkpoint->blocks = live_blocks(cache_at(device), pool);
  return checkpoint;
}

// Frees every block of the pool, then allocates the checkpoint's where they were. The caller takes
// the freed ones away from their storages.
torch_cuda::CheckpointDelta Bridge::setCheckpointPoolState(
    DeviceIndex device, std::shared_ptr<torch_cuda::AllocatorState> state) {
  const auto* checkpoint = dynamic_cast<const Checkpoint*>(state.get());
  if (checkpoint == nullptr) return original_->setCheckpointPoolState(device, std::move(state));
  CachingAllocator& cache = cache_at(device);
  torch_cuda::CheckpointDelta delta;
  for (const BlockPicture& block : live_blocks(cache, checkpoint->pool)) {
    raw_delete(delta.ptrs_freed.emplace_back(address_of(block)));
  }
  if (!cache.blocks_in(checkpoint->pool).empty()) {  // Other streams hold some back.
    const c10::cuda::CUDAGuard on_device(device);
    c10::cuda::device_synchronize();
  }
  for (const BlockPicture& block : checkpoint->blocks) {
    blocks_.add(cache.allocate_at(address_of(block), block.requested, block.size));
    delta.dataptrs_allocd.push_back(own(address_of(block), device));
  }
  return delta;
}

#if DIPU_TORCH_AT_LEAST(2, 13)

void Bridge::markCaptureBegin(DeviceIndex device) {
  original_->markCaptureBegin(device);
  cache_at(device).count_captures(1);
}

void Bridge::markCaptureEnd(DeviceIndex device) {
  original_->markCaptureEnd(device);
  cache_at(device).count_captures(-1);
}

DataPtr Bridge::allocateWithAddress(size_t bytes, void* address) {
  const DeviceIndex device = c10::cuda::current_device();
  if (bytes == 0) return own(nullptr, device);
  CachingAllocator& cache = cache_at(device);
  if (!cache.holds(address)) return original_->allocateWithAddress(bytes, address);
  blocks_.add(cache.allocate_at(address, bytes));
  return own(address, device);
}

#endif

}  // namespace dipu::backend::native_cuda
