// What launches need to know of native graphs.
#pragma once

#include "dipu/backend/launch/launch.h"

namespace dipu::backend {

// A hook that can do without the launches inside a native graph, as can one that
// `wants_only_fallbacks`. While there is any other, graphs are replayed call by call.
class GraphBlindHook : public LaunchHook {};

bool hooks_allow_native_graphs();

// Where a kernel in a native graph finds its seed and offset.
struct DrawAddresses {
  void* seed;
  void* offset;
};
using PrepareDraw = void (*)(uint64_t* seed, uint64_t* offset);

// While it lives, this thread's launches are being captured, and it is their only hook.
class CapturingHook : public LaunchHook {
 public:
  CapturingHook();
  ~CapturingHook() override;
  CapturingHook(const CapturingHook&) = delete;
  CapturingHook& operator=(const CapturingHook&) = delete;

  // Null while there is none.
  static CapturingHook* of_this_thread();

  // `DipuCall::random_on_device`, for what `reserve_draw` has given the kernel.
  virtual DrawAddresses place(RandomDraw draw, PrepareDraw prepare) = 0;

 private:
  CapturingHook* outer_;
};

}  // namespace dipu::backend
