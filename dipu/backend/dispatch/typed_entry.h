// Boxing a tensor takes a reference to it, and PyTorch takes the GIL whenever a tensor of Python's
// gains or loses its second reference. That would be most of a small op's overhead, so the routes
// of common signatures have an entry that takes the usual calls unboxed, and boxes the rest.
#pragma once

#include "dipu/backend/dispatch/route.h"
#include "dipu/backend/fallback/cpu_fallback.h"
#include "dipu/backend/kernels/flat.h"

namespace dipu::backend {

// For a route that starts with the kernel of `flat`, or else with the fallback. Nothing if the op's
// signature is not a common one.
std::optional<torch::CppFunction> make_typed_entry(const Route& route, const FlatPlanner* flat);

}  // namespace dipu::backend
