// Runs an op by its plan for the call's signature, and makes that plan from a recipe if need be.
#pragma once

#include "dipu/backend/composed/recipes.h"

namespace dipu::backend {

// Defines the ops of dipu/basic_kernels.h. It comes before the vendor's kernels are listed.
void define_basic_ops();

// Whether the vendor can copy strided tensors on the device, without which few recipes can work.
bool vendor_can_compose();

// Replaces the arguments by the results. False if no recipe keeps the call on the device. The only
// trace of such an attempt is that an `out` argument may have been resized.
bool try_compose(const c10::OperatorHandle& op, bool has_kernel, Stream& stream,
                 torch::jit::Stack& stack);

// The ops that the op's newest plan calls, in order.
std::vector<c10::OperatorHandle> planned_parts_of(const c10::OperatorHandle& op);

// For `dipu conform`, which asks what would be composed if there were more kernels.
void forget_plans();

}  // namespace dipu::backend
