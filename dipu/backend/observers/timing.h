#pragma once

#include <c10/core/DeviceType.h>

namespace dipu::backend {

// Lets PyTorch's profiler time ops with the device's events, as it does where there is no tracer.
void install_profiler_timing(c10::DeviceType type);

}  // namespace dipu::backend
