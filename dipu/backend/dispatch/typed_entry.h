// Boxing a tensor takes a reference to it, and PyTorch takes the GIL whenever a tensor of Python's
// gains or loses its second reference. That would be most of a small op's overhead, so the routes
// of common signatures have an entry that takes the usual calls unboxed, and boxes the rest.
#pragma once

#include "dipu/backend/dispatch/route.h"
#include "dipu/backend/fallback/cpu_fallback.h"
#include "dipu/backend/kernels/flat.h"
#include "dipu/backend/kernels/structured.h"

namespace dipu::backend {

// Those of a route's first steps, in this order. Either may be null.
struct UnboxedPlanners {
  const FlatPlanner* flat = nullptr;
  const RememberingPlanner* structured = nullptr;
};

// For a route that starts with the kernels of `planners`, or else with the fallback. Nothing if the
// op's signature is not a common one.
std::optional<torch::CppFunction> make_typed_entry(const Route& route, UnboxedPlanners planners);

}  // namespace dipu::backend
