// A route is a row of the table: the steps that an op's calls try, in order.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace dipu::backend {

class CpuFallback;
struct Route;

// What `dipu info --op` shows of a step.
struct StepDescription {
  const char* kind;
  std::string reason;
  std::vector<std::pair<const char*, std::string>> details;
};

// What becomes of a step's call while its stream is being captured.
enum class InCapture : uint8_t {
  kRuns,              // It launches nothing, or only through other ops.
  kPassedBy,          // The next step decides.
  kRecorded,          // The replay may call the op's `out=` form instead.
  kRecordedAsCalled,  // The replay calls this very overload.
};

// One way to run an op. Thread-safe.
class Step {
 public:
  virtual ~Step() = default;

  // Replaces the arguments by the results, or declines the call and changes nothing.
  virtual bool try_run(const Route& route, c10::DispatchKeySet keys,
                       torch::jit::Stack& stack) const = 0;
  [[nodiscard]] virtual StepDescription describe(const Route& route) const = 0;
  [[nodiscard]] virtual InCapture in_capture(c10::DispatchKeySet /*keys*/) const {
    return InCapture::kRuns;
  }
  // As the first of `route`, a step may offer a way into it that does not box the arguments.
  [[nodiscard]] virtual std::optional<torch::CppFunction> typed_entry(
      const Route& /*route*/) const {
    return std::nullopt;
  }
  // For such an entry: the fallback, if this step is one that it may run itself.
  [[nodiscard]] virtual const CpuFallback* as_typed_fallback() const { return nullptr; }

  bool may_decline = false;
  bool is_default = false;   // PyTorch's dispatcher leads here with no help.
  bool is_compared = false;  // By DIPU_AUTOCOMPARE_OPS_LIST.
  bool takes_tiled = false;
};

// It does not change once it is installed.
struct Route {
  // Runs the first step, from `first` on, that takes the call.
  void run(c10::DispatchKeySet keys, torch::jit::Stack& stack, size_t first = 0) const;
  // Offers a call with tiled tensors to the step that takes those, if there is one.
  bool try_run_on_tiled(torch::jit::Stack& stack) const;

  [[nodiscard]] bool is_complete() const { return !steps.empty() && !steps.back()->may_decline; }
  [[nodiscard]] bool is_dense() const { return kind == c10::DispatchKey::Dense; }
  [[nodiscard]] bool is_above_autograd() const {
    return kind == c10::DispatchKey::AutogradFunctionality;
  }
  // The sentence that says why calls get as far as `step`, past any kernel.
  [[nodiscard]] std::string why_reached(const Step& step) const;

  c10::OperatorHandle op;
  // The kind of tensor, as in `kFunctionalities`, or autograd's key for calls met above it.
  c10::DispatchKey kind;
  std::vector<std::unique_ptr<Step>> steps;
  bool lost_its_kernel = false;     // To DIPU_FORCE_FALLBACK_OPS_LIST.
  bool parts_lose_kernels = false;  // To the same list, because the op is made of others.
  bool is_typed = false;            // It was installed by its first step's typed entry.
};

}  // namespace dipu::backend
