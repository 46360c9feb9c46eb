// Attaching the observers.
#pragma once

#include "dipu/backend/launch/launch.h"

namespace dipu::backend {

// Attaches the launch hooks that the settings and the vendor ask for, and the profiler.
void install_observers();

// Lets PyTorch's profiler time ops with the device's events, as it does where there is no tracer.
void install_profiler_timing(c10::DeviceType type);

// Prints each launch before it runs: its op at level 1, with its arguments at 2, and with the
// values of its tensors at 3 or more.
std::shared_ptr<LaunchHook> make_op_dump(int64_t level);

// For a vendor with the checks group: makes each launch look as it would on CUDA, where it is
// queued work. The CPU's waits inside it then order nothing, unless CUDA's op waits too.
std::shared_ptr<LaunchHook> make_race_check();

}  // namespace dipu::backend
