// The typed entries of foreach ops. Boxing a list would cost more than a kernel's work on it.
#pragma once

#include "dipu/backend/dispatch/route.h"
#include "dipu/backend/kernels/lists.h"

namespace dipu::backend {

// For a route that starts with this planner's kernel. Nothing if its signature is not a common one.
std::optional<torch::CppFunction> make_typed_lists(const Route& route, const ListPlanner& planner);

// Whether such an entry can take, above autograd, the calls that do not concern it.
bool may_skip_autograd(const Planner& planner);

}  // namespace dipu::backend
