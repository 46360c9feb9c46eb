#pragma once

#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/base/registrar.h"
#include "dipu/backend/kernels/planner.h"

namespace dipu::backend {

// Puts the vendor's kernels in front of the routes that their ops have by now.
void route_to_kernels(Registrar& registrar, const Routes& particular);

// The route to a kernel that takes tiled tensors, or null.
const KernelRoute* tiled_route_of(const c10::OperatorHandle& op);

}  // namespace dipu::backend
