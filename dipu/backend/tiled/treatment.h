// What each op needs of a tiled argument, and the ways to give it that.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "dipu/backend/base/tiling.h"

namespace dipu::backend {

enum class Treatment : uint8_t {
  kValues,       // It works on the logical values.
  kOverwrites,   // The same, but it never reads the values of its first argument.
  kView,         // Its results may share the storage.
  kCopy,         // Its result is the same values, in the same memory format unless told otherwise.
  kBookkeeping,  // It is about the tensor itself, and touches no data.
  kSet,          // It gives its first argument another storage.
  kTypeCheck,    // It says whether one tensor may become another's `data`.
};

Treatment treatment_of(const c10::FunctionSchema& schema);

// Whether this call writes to the argument.
bool is_written(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments,
                size_t argument);

// Calls the op with an ordinary stand-in for each tiled tensor, and copies back those that it
// writes. Autograd records the copies and saves the stand-ins, so no backward meets a tiling.
void run_on_logical_values(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                           bool reads_first_argument);

// Whether autograd follows this tensor now, backwards or forwards.
bool is_differentiated(const at::Tensor& tensor);

// Strides cannot describe tiles, so the only views of a tiled tensor are those of the same
// geometry. This raises unless `view`, which `op` made, has that of `tiled`.
void check_same_geometry(const c10::OperatorHandle& op, const at::Tensor& tiled,
                         const at::Tensor& view);

// Runs a view op on the tiled tensors themselves, and checks what it returns.
void run_view(const c10::OperatorHandle& op, c10::DispatchKeySet below, torch::jit::Stack& stack);

// The kernel of `set_` above the dense ones: a storage brings no dispatch key into a call.
at::Tensor& set_storage_checked(c10::DispatchKeySet keys, at::Tensor& self, c10::Storage storage,
                                c10::SymInt offset, c10::SymIntArrayRef sizes,
                                c10::SymIntArrayRef strides);

}  // namespace dipu::backend
