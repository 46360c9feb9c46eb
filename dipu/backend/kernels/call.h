#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <memory_resource>
#include <span>

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/base/recorder.h"
#include "dipu/backend/kernels/vendor_kernel.h"
#include "dipu/backend/launch/composition.h"
#include "dipu/backend/launch/launch.h"

namespace dipu::backend {

// `DipuCall::parallel_for`.
void parallel_for(int64_t count, int64_t grain,
                  void (*body)(void* context, int64_t begin, int64_t end), void* context);

// Builds one DipuCall and makes it. It lives inside a launch, and whatever it describes must
// outlive it.
class KernelCall : private DipuCall {
 public:
  using Function = DipuStatus (*)(const DipuCall*, DipuError*);

  // Every argument and result starts as DIPU_VALUE_NONE.
  KernelCall(const DipuKernel* listed, Stream& on, size_t arguments, size_t results);
  KernelCall(const KernelCall&) = delete;
  KernelCall& operator=(const KernelCall&) = delete;
  ~KernelCall() = default;

  [[nodiscard]] DipuValue& argument(size_t index) { return arguments_[index]; }
  [[nodiscard]] DipuValue& result(size_t index) { return results[index]; }

  DipuValue describe(const at::Tensor& tensor, bool is_written);
  DipuValue describe(const c10::IValue& value, bool is_written);
  DipuValue describe(at::TensorList tensors, bool is_written);
  // These are real, and fit a double or an int64_t.
  static DipuValue describe(const at::Scalar& number);
  DipuValue describe(at::ArrayRef<at::Scalar> numbers);
  // Fills the first arguments, as many as `roles` has.
  void describe_arguments(c10::ArrayRef<c10::IValue> values, const ArgumentRoles& roles);

  // Lets the kernel allocate results into `tensors`. Those that are defined are `out` arguments.
  void allow_allocation(std::span<at::Tensor> tensors) { allocated_ = tensors; }

  // What the kernel drew, if it did. Set beforehand, it is what the kernel gets.
  std::optional<RandomDraw> draw;

  // False if the vendor declined. Raises its error for a failure.
  bool run(Function function, const c10::OperatorHandle& op);

 private:
  template <typename Item>
  Item* make(size_t count);
  template <typename Work>
  static DipuStatus serve(const DipuCall* call, DipuError* error, const Work& work) noexcept;
  void allocate(size_t index, int32_t dtype, int32_t rank, const int64_t* sizes,
                const int64_t* strides);

  alignas(std::max_align_t) std::array<std::byte, 2048> buffer_;
  std::pmr::monotonic_buffer_resource arena_{buffer_.data(), buffer_.size()};
  Stream* stream_;
  DipuValue* arguments_;
  std::span<at::Tensor> allocated_;
  std::optional<at::Generator> generator_;
  std::vector<c10::DataPtr> workspaces_;
  std::exception_ptr failure_;  // Of a function that the kernel called.
};

// Runs `run`, which says whether the vendor took the call, as a launch of `op`. `arguments()` gives
// the op's arguments, boxed, and is called only for a hook.
template <typename Arguments, typename Run>
bool launch_kernel(const c10::OperatorHandle& op, Stream& stream, const Arguments& arguments,
                   const Run& run) {
  // A route records no call with tensors on several devices, which the next step must refuse.
  if (is_capturing(stream)) return false;
  std::optional<Launch> record;
  bool was_taken = false;
  launch<LaunchKind::kKernel>(
      [&]() -> const Launch& {
        return record.emplace(describe_launch(LaunchKind::kKernel, op, stream, arguments()));
      },
      [&] {
        was_taken = run();
        if (record) record->is_declined = !was_taken;
      });
  if (was_taken) ++this_composition.launches;
  return was_taken;
}

}  // namespace dipu::backend
