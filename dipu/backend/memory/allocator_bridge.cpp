#include "dipu/backend/memory/allocator_bridge.h"

#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>

#include "dipu/backend/device/guard.h"
#include "dipu/backend/identity.h"
#include "dipu/core/runtime/transfer.h"
#include "dipu/core/support/error.h"

namespace dipu::backend {
namespace {

// Above the allocators of PyTorch's CUDA wheel.
constexpr uint8_t kPriority = 1;

std::atomic<bool> has_pinned_memory = false;

void delete_block(void* block) { free_block(static_cast<Block*>(block)); }

Block* allocate_from(Allocator& allocator, size_t bytes, Stream& stream) {
  try {
    return allocator.allocate(bytes, stream);
  } catch (const OutOfMemory& error) {
    C10_THROW_ERROR(OutOfMemoryError, error.what());
  }
}

bool is_block_or_null(const c10::DataPtr& memory) {
  return memory.get_deleter() == &delete_block || memory.get() == memory.get_context();
}

class DeviceMemory final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override { return allocate_on(current_stream_at(-1), bytes); }

  [[nodiscard]] bool is_simple_data_ptr(const c10::DataPtr& memory) const override {
    return is_block_or_null(memory);
  }

  void copy_data(void* destination, const void* source, size_t bytes) const override {
    copy_queued(current_stream_at(-1), DIPU_COPY_WITHIN_DEVICE, destination, source, bytes);
  }

  bool initialized() override { return true; }

  void emptyCache(c10::MempoolId_t /*pool*/) override {
    for (int index = 0; index < kMaxDevices; ++index) {
      if (is_device_in_use(index)) device_allocator(device(index)).empty_cache();
    }
  }

  void recordStream(const c10::DataPtr& memory, c10::Stream stream) override {
    record_use(memory, from_torch(stream));
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex /*index*/) override {
    refuse_statistics();
  }
  void resetAccumulatedStats(c10::DeviceIndex /*index*/) override { refuse_statistics(); }
  void resetPeakStats(c10::DeviceIndex /*index*/) override { refuse_statistics(); }

 private:
  [[noreturn]] static void refuse_statistics() {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "dipu keeps no memory statistics.");
  }
};

class PinnedMemory final : public at::HostAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    Stream& stream = current_stream_at(-1);
    if (bytes == 0) return {nullptr, c10::DeviceType::CPU};
    has_pinned_memory = true;
    Block* block = allocate_from(pinned_allocator(), bytes, stream);
    return {block->address, block, &delete_block, c10::DeviceType::CPU};
  }

  [[nodiscard]] bool is_simple_data_ptr(const c10::DataPtr& memory) const override {
    return is_block_or_null(memory);
  }

  void copy_data(void* destination, const void* source, size_t bytes) const override {
    default_copy_data(destination, source, bytes);
  }

  bool record_event(void* /*address*/, void* /*context*/, c10::Stream /*stream*/) override {
    return false;
  }

  void empty_cache() override {
    if (has_pinned_memory) pinned_allocator().empty_cache();
  }

  at::HostStats get_stats() override { refuse_statistics(); }
  void reset_accumulated_stats() override { refuse_statistics(); }
  void reset_peak_stats() override { refuse_statistics(); }

 private:
  [[noreturn]] static void refuse_statistics() {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "dipu keeps no statistics of pinned memory.");
  }
};

}  // namespace

void install_allocators(c10::DeviceType type) {
  c10::SetAllocator(type, device_memory(), kPriority);
  at::setHostAllocator(type, static_cast<PinnedMemory*>(pinned_memory()), kPriority);
}

c10::Allocator* device_memory() {
  static auto* const allocator = new DeviceMemory;
  return allocator;
}

c10::Allocator* pinned_memory() {
  static auto* const allocator = new PinnedMemory;
  return allocator;
}

Block* allocate_block(size_t bytes, Stream& stream) {
  return allocate_from(device_allocator(stream.device()), bytes, stream);
}

void free_block(Block* block) noexcept { block->owner->free(block); }

c10::DataPtr own_block(Block* block, const Device& device) {
  return {block->address, block, &delete_block, label_of(device)};
}

c10::DataPtr allocate_on(Stream& stream, size_t bytes) {
  if (bytes == 0) return {nullptr, label_of(stream.device())};
  return own_block(allocate_block(bytes, stream), stream.device());
}

bool record_use(const c10::DataPtr& memory, Stream& stream) {
  auto* block = memory.cast_context<Block>(&delete_block);
  if (block != nullptr) block->owner->record_use(block, stream);
  return block != nullptr;
}

bool is_pinned(const void* address) {
  return has_pinned_memory && !is_retired() && pinned_allocator().holds(address);
}

}  // namespace dipu::backend
