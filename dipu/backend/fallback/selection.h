// Ops that reach into a table by index, and which of its bytes they reach.
#pragma once

#include "dipu/backend/fallback/staging_plan.h"

namespace dipu::backend {

struct IndexedOp {
  enum class Picks : uint8_t {
    kSlices,    // One index picks slices along `dim`, or along the first dimension.
    kElements,  // An index of the same rank replaces each element's position along `dim`.
    kFlat,      // An index counts elements in row-major order.
    kAdvanced,  // A list has an index, a mask or None for each of the first dimensions.
    kEntries,   // Those of a sparse tensor.
  };

  std::string_view op;
  size_t table;  // The argument. A `dim` comes between it and the index.
  Picks picks;
  bool updates;  // The result is the table with those elements changed.
};

// Null for any other op.
const IndexedOp* indexed_op_of(const c10::FunctionSchema& schema);

// Whether the op reaches nothing of its first argument but what its indices pick.
bool selects_by_index(const c10::FunctionSchema& schema);

// In ascending order. None if they are too many to be worth moving apart, or if the indices are not
// valid, which is for the kernel to say.
std::optional<std::vector<Region>> select_regions(const c10::FunctionSchema& schema,
                                                  c10::ArrayRef<c10::IValue> arguments,
                                                  StagingPlan::Lend on_cpu);

}  // namespace dipu::backend
