#pragma once

#include <string>

namespace dipu::backend {

// Decides the route of every op, once, and registers it with the dispatcher.
void route_ops();

// Replaces the CUDA kernel of another library's op, such as "torchvision::nms": by the fallback, or
// else by its kernel for any device, or else by an error.
void route_around_nvidia_kernel(const std::string& name);

}  // namespace dipu::backend
