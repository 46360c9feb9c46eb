// PyTorch's view of devices, streams and events.
#pragma once

#include <c10/core/Stream.h>

#include <cstdint>

#include "dipu/core/runtime/stream.h"

namespace dipu::backend {

void install_guard(c10::DeviceType type);

c10::Stream to_torch(const Stream& stream);
// Raises for a stream of another device type.
Stream& from_torch(const c10::Stream& stream);

// A bit for each device on which autograd has run.
uint64_t devices_used_by_autograd();

}  // namespace dipu::backend
