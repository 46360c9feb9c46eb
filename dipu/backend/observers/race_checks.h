#pragma once

#include "dipu/backend/launch/launch.h"

namespace dipu::backend {

// For a vendor with the checks group: makes each launch look as it would on CUDA, where it is
// queued work. The CPU's waits inside it then order nothing, unless CUDA's op waits too.
class RaceCheckHook final : public LaunchHook {
 public:
  void around(const Launch& launch, c10::function_ref<void()> run) override;
};

}  // namespace dipu::backend
