// The bridge's memory as other devices and processes reach it.
#include <c10/cuda/CUDAGuard.h>

#include <cstring>

#include "dipu/backend/native_cuda/bridge.h"
#include "dipu/core/runtime/shared_memory.h"
#include "dipu/core/support/text.h"

namespace dipu::backend::native_cuda {
namespace {

// PyTorch reads a handle of any size but 64 as a version and more, and refuses a 'd' for that.
constexpr std::string_view kPagesMark = "dipu pages 1";

// What follows the mark.
struct SharedPages {
  DipuExportHandle handle;
  uint64_t bytes;
};

template <typename Plain>
std::string bytes_of(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

void close_pages(DeviceIndex index, void* address, size_t bytes) noexcept {
  if (is_retired()) return;
  try {
    const c10::cuda::CUDAGuard on_device(index);
    c10::cuda::device_synchronize();
    vendor().call("release shared memory", vendor()->memory_export->close, index, address, bytes);
  } catch (const std::exception& error) {
    notice(error.what());
  }
}

}  // namespace

void Bridge::enablePeerAccess(DeviceIndex device, DeviceIndex peer) {
  original_->enablePeerAccess(device, peer);
  vendor().call("enable peer access", vendor()->peers->enable, dipu::device(device).ordinal(),
                dipu::device(peer).ordinal());
}

// Between devices that are not peers, only the second call can copy mapped pages.
cudaError_t Bridge::memcpyAsync(void* destination, int to, const void* source, int from,
                                size_t bytes, cudaStream_t stream, bool are_peers) {
  if (to == from || are_peers) {
    return cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDeviceToDevice, stream);
  }
  return cudaMemcpyPeerAsync(destination, to, source, from, bytes, stream);
}

// PyTorch keeps the block live, and so its pages mapped, until every receiver has dropped it.
torch_cuda::ShareableHandle Bridge::shareIpcHandle(void* address) {
  const Block* block = blocks_.find(address);
  if (block == nullptr) return original_->shareIpcHandle(address);
  CachingAllocator& cache = cache_of(block);
  const Extent extent = cache.extent_of(block);
  const ptrdiff_t offset = static_cast<char*>(address) - extent.address;
  if (!extent.is_paged) {
    cudaIpcMemHandle_t handle{};
    C10_CUDA_CHECK(cudaIpcGetMemHandle(&handle, extent.address));
    return {offset, bytes_of(handle)};
  }
  SharedPages pages{.bytes = extent.size};
  vendor().call("share a tensor", vendor()->memory_export->share_pages, cache.device()->ordinal(),
                extent.address, extent.size, &pages.handle);
  return {offset, std::string(kPagesMark) + bytes_of(pages)};
}

std::shared_ptr<void> Bridge::getIpcDevPtr(std::string handle) {
  if (!handle.starts_with(kPagesMark) || handle.size() != kPagesMark.size() + sizeof(SharedPages)) {
    return original_->getIpcDevPtr(std::move(handle));
  }
  SharedPages pages{};
  std::memcpy(&pages, &handle[kPagesMark.size()], sizeof(pages));
  const DeviceIndex index = c10::cuda::current_device();
  void* address = open_shared_memory(device(index), pages.handle, pages.bytes);
  return {address, [index, bytes = pages.bytes](void* start) { close_pages(index, start, bytes); }};
}

}  // namespace dipu::backend::native_cuda
