#pragma once

#include <ostream>

#include "dipu/backend/launch/launch.h"

namespace dipu::backend {

// Waits for the current stream of the operand's device, and prints " = [1, 2, ...]": its first
// elements, in row-major order. Prints nothing if they cannot be read as numbers.
void print_values(std::ostream& text, const Operand& operand);

}  // namespace dipu::backend
