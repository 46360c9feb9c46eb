// The planner of foreach ops and fused optimizer steps. The next step goes tensor by tensor.
#pragma once

#include "dipu/backend/kernels/list_rule.h"
#include "dipu/backend/kernels/planner.h"

namespace dipu::backend {

torch::jit::Stack boxed(ListArguments arguments);

class ListPlanner final : public Planner {
 public:
  ListPlanner(const VendorKernel& kernel, const c10::OperatorHandle& op, Form form, ListOp rule);

  [[nodiscard]] const char* takes() const override {
    return "lists of gapless tensors of one dtype";
  }

  bool try_run(torch::jit::Stack& stack) const override;
  // The same for a call that was never boxed. Only the functional form fills `results`.
  bool try_run(ListArguments arguments, std::vector<at::Tensor>& results) const;

 private:
  struct Slice;

  [[nodiscard]] std::optional<at::ScalarType> result_dtype(ListArguments arguments) const;
  bool run_slice(Stream& stream, ListArguments arguments, Slice slice,
                 at::TensorList results) const;
  void run_rest(ListArguments arguments, Slice rest, std::vector<at::Tensor>& results) const;

  ListOp rule_;
  std::optional<int> dtype_place_;
  size_t limit_;
  bool counts_versions_;  // Autograd leaves that to a foreach op's kernel.
};

}  // namespace dipu::backend
