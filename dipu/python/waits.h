#pragma once

namespace dipu::python {

// From now on, every wait releases the GIL, and Ctrl-C interrupts it.
void let_python_join_waits();

}  // namespace dipu::python
