// What this thread's launches need to know of the composed op that they are part of.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace dipu::backend {

struct Composition {
  const c10::OperatorHandle* op = nullptr;  // The outermost one. Null outside any.
  // The innermost recipe is being tried, and has had no effect that the program could see.
  bool may_give_up = false;
  uint64_t launches = 0;  // Of the vendor's kernels, since the outermost one began.
};

inline thread_local Composition this_composition;

// Called before work that would leave the device. A recipe that needs such work is given up, since
// the op can fall back whole at the price of one part.
inline void give_up_recipe_for(const c10::OperatorHandle& part) {
  TORCH_CHECK_NOT_IMPLEMENTED(!this_composition.may_give_up, "Its part ", part.operator_name(),
                              " would not run on the device.");
}

}  // namespace dipu::backend
