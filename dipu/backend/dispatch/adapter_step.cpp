// Adapters that run on the device. One that runs on the CPU is part of the fallback's step.
#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/dispatch/steps.h"

namespace dipu::backend {
namespace {

class AdapterStep final : public FunctionStep {
 public:
  explicit AdapterStep(const Adapter& adapter)
      : FunctionStep("adapter", adapter.reason, adapter.function), entry_(adapter.device_entry) {}

  [[nodiscard]] std::optional<torch::CppFunction> typed_entry(
      const Route& /*route*/) const override {
    return entry_();
  }

 private:
  torch::CppFunction (*entry_)();
};

}  // namespace

void add_adapter_step(Route& route) {
  const Adapter* adapter = adapters().find(route.op, route.kind);
  if (adapter != nullptr && adapter->device_entry != nullptr) {
    route.steps.push_back(std::make_unique<AdapterStep>(*adapter));
  }
}

}  // namespace dipu::backend
