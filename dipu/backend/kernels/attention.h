#pragma once

namespace dipu::backend {

// False where the program allows only the math form of attention, as it must for a second
// derivative.
bool may_fuse_attention();

}  // namespace dipu::backend
