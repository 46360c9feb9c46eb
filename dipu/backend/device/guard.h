// PyTorch's view of devices, streams and events.
#pragma once

#include <c10/core/DeviceType.h>

#include <cstdint>

#include "dipu/core/runtime/device.h"

namespace dipu::backend {

void install_guard(c10::DeviceType type);
// Answers ATen's questions about the CUDA or the PrivateUse1 device.
void install_hooks(c10::DeviceType type);

// Synchronizing a device calls this first, for the work that is in none of its streams.
void set_unqueued_work_wait(void (*wait)(const Device&));

// A bit for each device on which autograd has run.
uint64_t devices_used_by_autograd();

}  // namespace dipu::backend
