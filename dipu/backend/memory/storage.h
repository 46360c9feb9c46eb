#pragma once

#include <c10/core/Storage.h>

#include "dipu/core/runtime/stream.h"

namespace dipu::backend {

// A resizable storage on the stream's device.
c10::Storage new_storage(Stream& stream, size_t bytes);

// Moves a device storage to a new block, keeping the bytes that fit.
void resize_storage(c10::StorageImpl& storage, size_t bytes);

}  // namespace dipu::backend
