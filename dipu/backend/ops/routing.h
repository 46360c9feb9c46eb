#pragma once

namespace dipu::backend {

// Decides the route of every op, once, and registers it with the dispatcher.
void route_ops();

}  // namespace dipu::backend
