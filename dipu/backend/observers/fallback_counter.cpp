#include "dipu/backend/observers/fallback_counter.h"

#include "dipu/core/runtime/transfer.h"

namespace dipu::backend {

bool is_avoidable_fallback(const Launch& launch) {
  return launch.kind == LaunchKind::kFallback &&
         launch.op.operator_name().name != "aten::_local_scalar_dense";
}

void FallbackCounter::around(const Launch& launch, c10::function_ref<void()> run) {
  if (!is_avoidable_fallback(launch)) return run();
  const uint64_t bytes_before = bytes_moved_by_this_thread();
  const auto start = std::chrono::steady_clock::now();
  run();
  const auto time = std::chrono::steady_clock::now() - start;
  const std::scoped_lock lock(mutex_);
  FallbackCost& cost = costs_[launch.op.operator_name()];
  ++cost.calls;
  cost.bytes += bytes_moved_by_this_thread() - bytes_before;
  cost.time += time;
  if (on_change_) on_change_(launch.op.operator_name(), cost);
}

std::map<std::string, FallbackCost> FallbackCounter::costs() {
  std::map<std::string, FallbackCost> named;
  const std::scoped_lock lock(mutex_);
  for (const auto& [op, cost] : costs_) named.emplace(c10::toString(op), cost);
  return named;
}

}  // namespace dipu::backend
