#pragma once

namespace dipu::backend {

// Attaches the launch hooks that the settings and the vendor ask for, and the profiler.
void install_observers();

}  // namespace dipu::backend
