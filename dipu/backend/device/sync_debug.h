// torch.cuda.set_sync_debug_mode. It reports the calls for which PyTorch's CUDA kernels make the
// host wait, whatever the vendor does, and none of the waits that only dipu's fallback makes.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <string_view>

namespace dipu::backend {

// 0 reports nothing, 1 warns and 2 raises. It holds for all threads.
void set_sync_debug_mode(int mode);
int sync_debug_mode();

// Whether CUDA's kernel needs a result of the device's on the host. For indexing and
// `repeat_interleave`, the arguments decide instead.
bool reads_device_on_cuda(const c10::OperatorHandle& op);

// For a wait that is no launch. Call it first, since it may raise.
void report_synchronization(std::string_view call);

}  // namespace dipu::backend
