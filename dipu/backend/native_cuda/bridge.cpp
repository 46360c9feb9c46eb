#include "dipu/backend/native_cuda/bridge.h"

#include <c10/core/AllocatorConfig.h>
#include <c10/core/impl/GPUTrace.h>

#include "dipu/backend/memory/allocator_bridge.h"
#include "dipu/backend/memory/watchers.h"
#include "dipu/core/affinity/binding.h"

namespace dipu::backend::native_cuda {
namespace {

// Kept here because a program may put yet another allocator in the bridge's place.
Bridge* the_bridge = nullptr;

void delete_block(void* address) { the_bridge->raw_delete(address); }

Stream& stream_of(Device& device, cudaStream_t handle) {
  return device.stream_from_handle(reinterpret_cast<uintptr_t>(handle));
}

// For an allocation on the current device. The core finds a stream under a lock.
Stream& remembered_stream(Device& device, cudaStream_t handle) {
  thread_local Stream* latest = nullptr;
  if (latest != nullptr && &latest->device() == &device &&
      static_cast<void*>(latest->native()) == handle) [[likely]] {
    return *latest;
  }
  // Like cudaMalloc, this gives the thread a context, which users of the driver API count on.
  cudaStreamCaptureStatus unused{};
  if (cudaStreamIsCapturing(handle, &unused) != cudaSuccess) (void)cudaGetLastError();
  latest = &stream_of(device, handle);
  return *latest;
}

// Such as the tensors that were sent to processes which have dropped them since.
bool free_what_pytorch_keeps() {
  bool has_freed = false;
  for (const std::string& name : c10::FreeCudaMemoryCallbacksRegistry()->Keys()) {
    has_freed |= c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute();
  }
  return has_freed;
}

}  // namespace

Bridge::Bridge(CUDAAllocator& original, bool (*is_exiting)())
    : original_(&original), is_exiting_(is_exiting) {
  the_bridge = this;
}

// A process group may be made before the first allocation.
void Bridge::init(int device_count) {
  tell_pytorch_of_pages();
  original_->init(device_count);
}

// NCCL's registration of buffers, for one, asks PyTorch's setting what kind of memory they are.
// That has not seen dipu's own variable, or one that the program set after its imports.
void Bridge::tell_pytorch_of_pages() {
  namespace torch_options = c10::CachingAllocator;
  const bool is_paged = device_config().options.expandable_segments.value_or(false);
  if (torch_options::AcceleratorAllocatorConfig::use_expandable_segments() == is_paged) return;
  // PyTorch resets some options that a text leaves out, and lets a later entry win.
  std::string text = torch_options::getAllocatorSettings();
  text.erase(text.find_last_not_of(", ") + 1);
  text += text.empty() ? "expandable_segments:" : ",expandable_segments:";
  torch_options::setAllocatorSettings(text + (is_paged ? "True" : "False"));
}

void* Bridge::allocate_on(DeviceIndex device, cudaStream_t stream, size_t bytes) {
  CachingAllocator& cache = cache_at(device);
  note_allocation_on(*cache.device());
  Stream& user = remembered_stream(*cache.device(), stream);
  while (true) {
    try {
      Block* block =
          is_observed() ? allocate_observed(cache, bytes, user) : cache.allocate(bytes, user);
      blocks_.add(block);
      if (const auto* tracer = c10::impl::GPUTrace::get_trace()) [[unlikely]] {
        (*tracer)->trace_gpu_memory_allocation(c10::kCUDA,
                                               reinterpret_cast<uintptr_t>(block->address));
      }
      return block->address;
    } catch (const OutOfMemory& error) {
      if (!free_what_pytorch_keeps()) raise(error, cache, bytes);
    }
  }
}

DataPtr Bridge::own(void* address, DeviceIndex device) const {
  return {address, address, raw_deleter(), {c10::DeviceType::CUDA, device}};
}

DataPtr Bridge::allocate(size_t bytes) {
  const DeviceIndex device = c10::cuda::current_device();
  if (bytes == 0) return own(nullptr, device);
  cudaStream_t stream = c10::cuda::getCurrentCUDAStream(device);
  if (custom_pools_.claim(device, stream)) return original_->allocate(bytes);
  return own(allocate_on(device, stream, bytes), device);
}

void* Bridge::raw_alloc(size_t bytes) {
  return raw_alloc_with_stream(bytes, c10::cuda::getCurrentCUDAStream());
}

void* Bridge::raw_alloc_with_stream(size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return nullptr;
  const DeviceIndex device = c10::cuda::current_device();
  if (custom_pools_.claim(device, stream)) return original_->raw_alloc_with_stream(bytes, stream);
  return allocate_on(device, stream, bytes);
}

void Bridge::raw_delete(void* address) {
  if (address == nullptr || keeps_all_memory()) return;
  Block* block = blocks_.take(address);
  if (block == nullptr) return original_->raw_delete(address);
  // PyTorch's stream sanitizer forgets who used the address.
  if (const auto* tracer = c10::impl::GPUTrace::get_trace()) [[unlikely]] {
    (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, reinterpret_cast<uintptr_t>(address));
  }
  free_block(block);
}

c10::DeleterFnPtr Bridge::raw_deleter() const { return delete_block; }

void Bridge::recordStream(const DataPtr& memory, c10::cuda::CUDAStream stream) {
  if (memory.get_deleter() != raw_deleter()) return original_->recordStream(memory, stream);
  if (Block* block = blocks_.find(memory.get())) {
    block->owner->record_use(block, stream_of(device(stream.device_index()), stream));
  }
}

void* Bridge::getBaseAllocation(void* address, size_t* size) {
  const Block* block = blocks_.find(address);
  if (block == nullptr) return original_->getBaseAllocation(address, size);
  const Extent extent = cache_of(block).extent_of(block);
  if (size != nullptr) *size = extent.size;
  return extent.address;
}

void Bridge::copy_data(void* destination, const void* source, size_t bytes) const {
  original_->copy_data(destination, source, bytes);
}

void Bridge::emptyCache(MempoolId_t pool) {
  if (keeps_all_memory()) return;
  original_->emptyCache(pool);
  for (CachingAllocator* cache : existing_caches()) {
    pool == MempoolId_t{} ? cache->empty_cache() : cache->empty_pool(pool);
  }
}

// cuDNN's benchmark asks how large a workspace it can have. The original adds the free memory.
void Bridge::cacheInfo(DeviceIndex device, size_t* largest_block) {
  original_->cacheInfo(device, largest_block);
  *largest_block = std::max(*largest_block, cache_at(device).largest_gap());
}

double Bridge::getMemoryFraction(DeviceIndex device) { return cache_at(device).memory_fraction(); }

void Bridge::setMemoryFraction(double fraction, DeviceIndex device) {
  cache_at(device).set_memory_fraction(fraction);
}

}  // namespace dipu::backend::native_cuda
