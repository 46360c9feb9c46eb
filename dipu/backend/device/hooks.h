#pragma once

#include <c10/core/DeviceType.h>

namespace dipu::backend {

// Answers ATen's questions about the CUDA or the PrivateUse1 device.
void install_hooks(c10::DeviceType type);

}  // namespace dipu::backend
