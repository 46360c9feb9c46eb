// The end of a route that has no fallback: what PyTorch itself has for the op, if anything.
#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/base/registrar.h"
#include "dipu/backend/dispatch/steps.h"
#include "dipu/backend/kernels/planner.h"

namespace dipu::backend {
namespace {

using c10::DispatchKey;
using c10::KernelFunction;

constexpr const char* kComposite =
    "PyTorch computes it from other ops, each of which has its own route.";
constexpr const char* kFusedDefault =
    "It is one of dipu's fused ops. Its default computes it from other ops, each of which has its "
    "own route.";
constexpr const char* kUnavailable = "Neither the vendor nor the CPU has a kernel for it.";
constexpr const char* kDerivative =
    "PyTorch notes what the gradient needs, and goes on to the dense route.";

// The kernel that the dispatcher would choose without dipu.
class DefaultStep final : public Step {
 public:
  DefaultStep(const Route& route, const char* kind, const char* reason)
      : kind_(kind), reason_(reason) {
    is_default = true;
    // Most routes have no other step. Those are never installed, and so never run.
    if (!route.steps.empty() || route.parts_lose_kernels) {
      kernel_ = route.op.getComputedKernelForDispatchKey(key_for(route.kind, device_type()));
    }
  }

  bool try_run(const Route& route, c10::DispatchKeySet keys,
               torch::jit::Stack& stack) const override {
    if (kernel_) kernel_->callBoxed(route.op, keys, &stack);
    return kernel_.has_value();
  }

  [[nodiscard]] StepDescription describe(const Route& route) const override {
    StepDescription description{kind_, reason_};
    if (route.parts_lose_kernels) {
      description.details.emplace_back(
          "forced", "DIPU_FORCE_FALLBACK_OPS_LIST turns the kernels of its parts off.");
    }
    return description;
  }

 private:
  const char* kind_;
  const char* reason_;
  std::optional<c10::SafeKernelFunction> kernel_;
};

// A fused op's default that reads its tensors' values, which a graph's replay must read again.
class ReadingStep final : public FunctionStep {
 public:
  ReadingStep()
      : FunctionStep("composite", kFusedDefault,
                     KernelFunction::makeFromBoxedFunction<run_device_neutral>()) {}

  [[nodiscard]] InCapture in_capture(c10::DispatchKeySet /*keys*/) const override {
    return InCapture::kRecorded;
  }
};

void run_derivative(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.callBoxedForDispatchKey(DispatchKey::Autograd, *stack);
}

std::unique_ptr<Step> last_step_above_autograd(const Route& route) {
  const c10::OperatorHandle& op = route.op;
  // Once its dense route is installed, PyTorch no longer takes an adapted op apart.
  if (adapters().find(op, DispatchKey::Dense) != nullptr &&
      op.hasKernelForDispatchKey(DispatchKey::Autograd)) {
    return std::make_unique<FunctionStep>("autograd", kDerivative,
                                          KernelFunction::makeFromBoxedFunction<run_derivative>());
  }
  return is_decomposed(op) ? std::make_unique<DefaultStep>(route, "composite", kComposite)
                           : std::make_unique<DefaultStep>(route, "autograd", kDerivative);
}

// Null where the op has no meaning for this kind of tensor, or none beyond its dense one.
std::unique_ptr<Step> last_step(const Route& route) {
  const c10::OperatorHandle& op = route.op;
  if (route.is_above_autograd()) {
    return route.steps.empty() && !route.parts_lose_kernels ? nullptr
                                                            : last_step_above_autograd(route);
  }
  if (!is_routed(op)) {
    if (route.steps.empty()) return nullptr;
    return std::make_unique<DefaultStep>(route, "library", "Its own library decides how it runs.");
  }
  // The CUDA wheel has NVIDIA's kernels in the way.
  if (op.hasKernelForDispatchKey(key_for(route.kind, device_type())) &&
      !op.hasKernelForDispatchKey(key_for(route.kind, at::kCPU))) {
    if (is_composite(op)) return composite_step();
    return std::make_unique<FunctionStep>("unavailable", kUnavailable,
                                          KernelFunction::makeFromBoxedFunction<run_unrouted>());
  }
  if (!route.is_dense()) return nullptr;
  if (op.schema().name().starts_with("dipu::") && is_composite(op)) {
    if (op.hasTag(at::Tag::cudagraph_unsafe)) return std::make_unique<ReadingStep>();
    return std::make_unique<DefaultStep>(route, "composite", kFusedDefault);
  }
  return is_composite(op) ? std::make_unique<DefaultStep>(route, "composite", kComposite)
                          : std::make_unique<DefaultStep>(route, "unavailable", kUnavailable);
}

}  // namespace

std::unique_ptr<Step> composite_step() {
  return std::make_unique<FunctionStep>(
      "composite", kComposite, KernelFunction::makeFromBoxedFunction<run_device_neutral>());
}

void run_unrouted(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
  const DispatchKey cpu_key = with_backend(keys, at::kCPU).highestPriorityTypeId();
  // A custom op for "cuda" is meant for the device. NVIDIA's own kernels have been replaced.
  if (mode() == Mode::kRedirected && !op.hasKernelForDispatchKey(cpu_key) && !is_routed(op) &&
      op.hasKernelForDispatchKey(DispatchKey::CUDA)) {
    return op.redispatchBoxed(with_backend(keys, at::kCUDA), stack);
  }
  TORCH_CHECK_NOT_IMPLEMENTED(op.hasKernelForDispatchKey(cpu_key), "Could not run '",
                              op.operator_name(), "' with ", keys.highestPriorityTypeId(),
                              " tensors: dipu's vendor ", vendor()->name,
                              " has no kernel for it, and PyTorch has none for ", cpu_key,
                              " to fall back to. Use an op that the CPU supports.");
  Route route{op, DispatchKey::Dense};
  route.steps.push_back(fallback_step(op));
  route.run(keys, *stack);
}

void add_pytorch_step(Route& route) {
  if (auto step = last_step(route)) route.steps.push_back(std::move(step));
}

}  // namespace dipu::backend
