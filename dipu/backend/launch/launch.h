// The one point that every kernel, fallback and copy passes.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "dipu/backend/device/generator.h"
#include "dipu/core/runtime/memory_access.h"
#include "dipu/core/runtime/stream.h"

namespace dipu::backend {

enum class LaunchKind : uint8_t { kKernel, kFallback, kCopy };

constexpr const char* kind_name(LaunchKind kind) {
  if (kind == LaunchKind::kKernel) return "kernel";
  return kind == LaunchKind::kFallback ? "fallback" : "copy";
}

// A tensor that a launch reads or writes. It owns nothing, so any thread may hold or drop it.
struct Operand {
  size_t argument = 0;  // Its place in the op's schema. A list gives several operands.
  c10::Device device = c10::kCPU;
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  const void* storage = nullptr;  // Null, with no geometry, for sparse and nested tensors.
  size_t storage_bytes = 0;
  int64_t offset = 0;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  bool is_written = false;
  DipuFormat format = DIPU_FORMAT_STRIDED;
};

struct Launch {
  LaunchKind kind;
  c10::OperatorHandle op;
  Stream* stream;
  std::vector<Operand> operands;
  std::vector<c10::IValue> scalars;  // One for each argument; None for tensors and generators.
  std::optional<RandomDraw> random;
  bool is_declined = false;  // Once it has run: the vendor's kernel left the call to the next step.
};

// `copy_`, as which every transfer and change of format is launched.
const c10::OperatorHandle& copy_op();

// Builds the record from a call's arguments.
Launch describe_launch(LaunchKind kind, const c10::OperatorHandle& op, Stream& stream,
                       c10::ArrayRef<c10::IValue> arguments,
                       std::optional<RandomDraw> random = std::nullopt);

// Surrounds launches, on whichever thread makes them.
class LaunchHook {
 public:
  virtual ~LaunchHook() = default;
  // Calls `run` to let the launch happen.
  virtual void around(const Launch& launch, c10::function_ref<void()> run) = 0;
  // Such a hook costs kernels and copies nothing. The answer never changes.
  [[nodiscard]] virtual bool wants_only_fallbacks() const { return false; }
};

// The hook added last is outermost. One that is removed may still be finishing a launch.
void add_launch_hook(std::shared_ptr<LaunchHook> hook);
void remove_launch_hook(const LaunchHook* hook);

namespace detail {
inline std::atomic<bool> has_launch_hooks = false;
inline std::atomic<bool> has_hooks_for_all_launches = false;
void launch_through_hooks(const Launch& launch, c10::function_ref<void()> run);
}  // namespace detail

// Runs `run`. `describe` gives the Launch, and is called only when a hook wants it.
template <LaunchKind kKind = LaunchKind::kFallback, typename Describe, typename Run>
void launch(const Describe& describe, const Run& run) {
  const MemoryAccess access;
  const std::atomic<bool>& is_hooked = kKind == LaunchKind::kFallback
                                           ? detail::has_launch_hooks
                                           : detail::has_hooks_for_all_launches;
  if (is_hooked.load(std::memory_order_relaxed)) [[unlikely]] {
    detail::launch_through_hooks(describe(), run);
  } else {
    run();
  }
}

}  // namespace dipu::backend
