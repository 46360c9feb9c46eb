#pragma once

namespace dipu::backend {

// Registers the chosen vendor's devices with PyTorch, as `mode()` says. Call once. Starts no driver
// and no thread.
void install();

}  // namespace dipu::backend
