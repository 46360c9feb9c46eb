#pragma once

#include "dipu/backend/base/registrar.h"
#include "dipu/backend/kernels/lists.h"

namespace dipu::backend {

// Registers typed kernels for the route, if its op has one of the common signatures. One of them
// meets the op above autograd, which copies every list twice even when it has nothing to record.
bool add_unboxed_lists(Registrar& registrar, const ListRoute& route);

}  // namespace dipu::backend
