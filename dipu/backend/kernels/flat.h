#pragma once

#include <span>

#include "dipu/backend/kernels/planner.h"

namespace dipu::backend {

class KernelCall;

// To a kernel with DIPU_KERNEL_FLAT, whose calls need none of ATen's shape and type inference.
class FlatPlanner final : public Planner {
 public:
  // A tensor or a number, borrowed from a call that was never boxed.
  struct Argument {
    Argument(const at::Tensor& given) : tensor(&given) {}
    Argument(const at::Scalar& given) : number(&given) {}

    // As one that the kernel only reads.
    [[nodiscard]] DipuValue in(KernelCall& call) const;
    static torch::jit::Stack boxed(std::span<const Argument> arguments);

    const at::Tensor* tensor = nullptr;
    const at::Scalar* number = nullptr;
  };

  using Planner::Planner;

  [[nodiscard]] const char* takes() const override {
    return "floating tensors of one dtype, one shape and the same gapless strides";
  }

  bool try_run(torch::jit::Stack& stack) const override;
  // The same. Only the functional form sets `result`.
  bool try_run(std::span<const Argument> arguments, at::Tensor& result) const;

 private:
  template <typename Boxed, typename Describe>
  bool run(std::span<const at::Tensor* const> tensors, at::Tensor& result, const Boxed& boxed,
           const Describe& describe) const;
};

}  // namespace dipu::backend
