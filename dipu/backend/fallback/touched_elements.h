// Widening for ops that reach into a table by index. Only the elements that they touch are
// converted, so the cost follows the indices and every other element keeps its bits.
#pragma once

#include "dipu/backend/fallback/selection.h"
#include "dipu/backend/fallback/widening.h"

namespace dipu::backend {

// `to.scatter_`, for CPU tensors. Given 16-bit floats, that one converts all of `to` and back.
void scatter_bits(const at::Tensor& to, int64_t dim, const at::Tensor& index,
                  const at::Tensor& values);

// Whether this call of such an op stores values without combining them.
bool only_moves(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments);

// Like `run_widened`. False, with nothing changed, if the arguments are unusual or wrong.
bool try_on_touched(const IndexedOp& indexed, const c10::OperatorHandle& op,
                    torch::jit::Stack& stack, c10::function_ref<void()> kernel,
                    const Widths& widths);

}  // namespace dipu::backend
