#pragma once

#include "dipu/backend/launch/launch.h"

namespace dipu::backend {

// Prints each launch before it runs: its op at level 1, with its arguments at 2, and with the
// values of its tensors at 3 or more.
std::shared_ptr<LaunchHook> make_op_dump(int64_t level);

}  // namespace dipu::backend
