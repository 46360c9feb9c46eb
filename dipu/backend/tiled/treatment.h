// What each op needs of a tiled argument.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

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

}  // namespace dipu::backend
