// torch.cuda.set_sync_debug_mode. It reports the calls for which PyTorch's CUDA kernels make the
// CPU wait, whatever the vendor does, and none of the waits that only dipu's fallback makes.
#pragma once

#include <c10/util/Exception.h>

#include <atomic>
#include <string_view>

namespace dipu::backend {

inline constexpr int kSyncsRaise = 2;

// 0 reports nothing, 1 warns and 2 raises. It holds for all threads.
inline std::atomic<int> sync_debug_mode = 0;

// Call it before the wait, since it may raise. Programs look for its words.
inline void report_synchronization(std::string_view call) {
  constexpr const char* kWords = "called a synchronizing CUDA operation";
  const int mode = sync_debug_mode;
  TORCH_CHECK(mode != kSyncsRaise, kWords, " (", call, ")");
  if (mode == 0) return;
  TORCH_WARN(kWords, " (", call, ")");
}

}  // namespace dipu::backend
