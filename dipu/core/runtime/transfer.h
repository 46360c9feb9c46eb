// Moving bytes to, from and within a device, ordered against streams as CUDA orders them.
#pragma once

#include <cstddef>
#include <span>

#include "dipu/core/runtime/region.h"
#include "dipu/core/runtime/stream.h"

namespace dipu {

// Runs after the work that `stream` holds, and returns when the bytes have arrived.
void copy_blocking(const Stream& stream, DipuCopyKind kind, void* destination, const void* source,
                   size_t bytes);

// Queues the copy if the vendor can, and otherwise blocks. The CPU's side is pinned, and the caller
// keeps both sides alive until the stream has passed.
void copy_queued(const Stream& stream, DipuCopyKind kind, void* destination, const void* source,
                 size_t bytes);

// Like `copy_blocking`, between a device's storage and a CPU buffer that is laid out the same. An
// upload writes nothing but the regions. A download may also bring gaps, to save calls, and
// saves the most if the regions ascend.
void copy_regions(const Stream& stream, DipuCopyKind kind, void* destination, const void* source,
                  std::span<const Region> regions);

// The bytes of all blocking and queued transfers that this thread has ever started.
uint64_t bytes_moved_by_this_thread();

// For a transfer that goes to the vendor some other way.
void count_moved_bytes(size_t bytes);

}  // namespace dipu
