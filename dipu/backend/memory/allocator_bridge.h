// The core's allocators as PyTorch sees them.
#pragma once

#include <c10/core/Allocator.h>

#include "dipu/core/memory/process_allocators.h"

namespace dipu::backend {

void install_allocators(c10::DeviceType type);

// Allocates on the current device, for its current stream.
c10::Allocator* device_memory();
c10::Allocator* pinned_memory();

// The pinned cache, if the program has used it.
void empty_pinned_cache();

// `bytes` is above 0. Raises torch.OutOfMemoryError.
Block* allocate_block(size_t bytes, Stream& stream);
void free_block(Block* block) noexcept;

// Hands the block to a pointer that frees it.
c10::DataPtr own_block(Block* block, const Device& device);

// The reverse. Null for memory that is not owned in that way.
Block* block_of(const c10::DataPtr& memory);

// Memory of the stream's device. Zero bytes gives null.
c10::DataPtr allocate_on(Stream& stream, size_t bytes);

// Keeps device or pinned memory from being reused until `stream` has done its work so far. Returns
// false, and does nothing, for memory that dipu's allocators do not own.
bool record_use(const c10::DataPtr& memory, Stream& stream);

bool is_pinned(const void* address);

// `Device::pool_stream`, making room for a new stream if the device is full.
inline Stream& pool_stream(Device& device, int priority) {
  return retry_after_release(device, [&]() -> Stream& { return device.pool_stream(priority); });
}

}  // namespace dipu::backend
