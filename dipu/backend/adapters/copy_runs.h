#pragma once

#include <c10/util/FunctionRef.h>
#include <c10/util/SmallVector.h>

#include <optional>

#include "dipu/backend/base/torch_names.h"

namespace dipu::backend {

// A copy between tensors, as runs of bytes that need no conversion.
class CopyRuns {
 public:
  using Visit = c10::function_ref<void(void* destination, const void* source, size_t bytes)>;

  // None if the copy needs the CPU: its values change, its runs are short and many, its sides
  // overlap, or it is empty or not valid.
  static std::optional<CopyRuns> between(const at::Tensor& to, const at::Tensor& from);

  void for_each(Visit visit) const {
    if (run_bytes_ > 0) visit_from(0, destination_, source_, visit);
  }

 private:
  // Steps are bytes.
  struct Axis {
    int64_t count;
    int64_t destination_step;
    int64_t source_step;
  };

  void visit_from(size_t axis, char* destination, const char* source, Visit visit) const;

  char* destination_ = nullptr;
  const char* source_ = nullptr;
  int64_t run_bytes_ = 0;
  c10::SmallVector<Axis, 6> axes_;
};

}  // namespace dipu::backend
