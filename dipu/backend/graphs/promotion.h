#pragma once

#include "dipu/backend/graphs/recording.h"

namespace dipu::backend {

// The quotient of two integer tensors, for one, is computed in the default dtype. That is shared by
// all threads, so a replay must leave it alone. This converts such operands among `arguments`,
// which are a copy of the call's, to the default of the capture.
void promote_as_captured(const RecordedCall& call, torch::jit::Stack& arguments);

}  // namespace dipu::backend
