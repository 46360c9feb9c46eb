#pragma once

#include "dipu/backend/device/generator.h"
#include "dipu/backend/kernels/planner.h"

namespace dipu::backend {

// To a kernel that allocates its own results.
class DirectPlanner : public Planner {
 public:
  DirectPlanner(const VendorKernel& kernel, const c10::OperatorHandle& op, Form form);

  [[nodiscard]] const char* takes() const override {
    return "any call, unchecked, and allocates its own results";
  }

  bool try_run(torch::jit::Stack& stack) const override;

  // Whether each result is a new tensor, a written argument or a number.
  static bool can_serve(const c10::FunctionSchema& schema);

 protected:
  struct Outcome {
    torch::jit::Stack results;  // The schema's, and then any state for the backward.
    std::optional<RandomDraw> draw;
  };

  [[nodiscard]] std::optional<Outcome> call(c10::ArrayRef<c10::IValue> arguments) const;

 private:
  std::vector<std::optional<size_t>> returned_arguments_;  // One for each result.
};

}  // namespace dipu::backend
