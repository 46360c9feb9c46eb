#pragma once

#include <ATen/core/Tensor.h>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/fallback/staging_plan.h"
#include "dipu/backend/fallback/storage_mirrors.h"

namespace dipu::backend {

// Shows device tensors to a CPU kernel as CPU tensors, for one call. In order: `lend` each
// argument, `run` the kernel, and pass each result to `to_device`. It lives inside a launch.
class TensorMirrors {
 public:
  // Results go to the device of `stream`.
  explicit TensorMirrors(Stream& stream);
  ~TensorMirrors();
  TensorMirrors(const TensorMirrors&) = delete;
  TensorMirrors& operator=(const TensorMirrors&) = delete;

  // Whether arguments are copied. Only then is a plan, made before any `lend`, of use.
  [[nodiscard]] bool is_staged() const { return is_staged_; }
  // Leaves out of the copies what this call of an op does not read or write.
  void plan(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments);
  // The kernel writes all of this tensor, and has no other use for it.
  void plan_to_overwrite(const at::Tensor& tensor);

  // A CPU tensor with the same values, geometry and aliasing. CPU tensors stand for themselves.
  // A tensor that is not moved in must outlive this object.
  at::Tensor lend(const at::Tensor& tensor, bool is_written) {
    return lend(Argument::borrowed(tensor), is_written);
  }
  at::Tensor lend(at::Tensor&& tensor, bool is_written) {
    return lend(Argument::owned(std::move(tensor)), is_written);
  }

  // Afterwards the written tensors have their mirrors' values and geometry.
  template <typename Kernel>
  void run(const Kernel& kernel) {
    storages_.births().begin();
    kernel();
    storages_.births().end();
    write_back();
  }

  // The argument that `result` mirrors, or a device tensor with its values and aliasing.
  at::Tensor to_device(at::Tensor result);

 private:
  using Argument = c10::MaybeOwned<at::Tensor>;

  struct Pair {
    Argument on_device;
    at::Tensor on_cpu;
    bool is_written;
  };

  at::Tensor lend(Argument argument, bool is_written);
  at::Tensor mirror_dense(const at::Tensor& tensor);
  at::Tensor mirror_compound(const at::Tensor& tensor, bool is_written);
  [[nodiscard]] std::vector<Region> regions_read(const c10::TensorImpl& tensor) const;
  [[nodiscard]] std::vector<Region> regions_written(const Pair& pair) const;
  void write_back();
  void write_back_dense(const Pair& pair);
  std::vector<at::Tensor> parts_on_device(const at::Tensor& compound);

  BelowAutograd below_autograd_;
  StorageMirrors storages_;
  c10::SmallVector<Pair, 6> pairs_;  // Parts come before their compound.
  PointerIndex index_;               // Of both sides.
  std::unique_ptr<StagingPlan> plan_;
  bool is_staged_;
};

}  // namespace dipu::backend
