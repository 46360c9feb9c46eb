// The route table: a row for each op overload and kind of tensor.
#pragma once

#include <deque>
#include <string>

#include "dipu/backend/dispatch/route.h"

namespace dipu::backend {

// Builds the table, once, and installs it in PyTorch's dispatcher.
void install_routes();

// An op's rows are neighbours, with the dense one first.
const std::deque<Route>& route_table();

// Null for an op that was defined after the import, or that another library keeps to itself.
const Route* dense_route_of(const c10::OperatorHandle& op);

// Replaces the CUDA kernel of another library's op, such as "torchvision::nms": by the fallback, or
// else by its kernel for any device, or else by an error.
void route_around_nvidia_kernel(const std::string& name);

}  // namespace dipu::backend
