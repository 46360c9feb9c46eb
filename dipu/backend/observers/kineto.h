// The devices' lanes, and NVTX's ranges, in the results of torch.profiler.
#pragma once

#include <cstdint>
#include <string>

namespace dipu::backend {

// Starts no thread.
void install_kineto_profiler();

// Pauses or resumes the devices' part of the profile in progress.
void set_device_profiling(bool is_on);

// Adds a range on this thread to the profile in progress, if any. It ends now.
void report_range(const std::string& name, int64_t start_since_epoch_ns);

}  // namespace dipu::backend
