#pragma once

#include <ATen/Context.h>

namespace dipu::backend {

// False where the program allows only the math form of attention, as it must for a second
// derivative.
inline bool may_fuse_attention() {
  const at::Context& allowed = at::globalContext();
  return allowed.userEnabledFlashSDP() || allowed.userEnabledMemEfficientSDP() ||
         allowed.userEnabledCuDNNSDP() || allowed.userEnabledOverrideableSDP();
}

}  // namespace dipu::backend
