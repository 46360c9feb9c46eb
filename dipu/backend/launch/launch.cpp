#include "dipu/backend/launch/launch.h"

#include <algorithm>
#include <mutex>
#include <span>

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/base/tiling.h"
#include "dipu/backend/launch/capture.h"

namespace dipu::backend {
namespace {

using Hooks = std::vector<std::shared_ptr<LaunchHook>>;

struct Registry {
  std::mutex mutex;
  Hooks hooks;
  int capturing_threads = 0;
};

thread_local CapturingHook* capturing_hook = nullptr;
std::atomic<bool> allows_native_graphs = true;

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

Hooks current_hooks() {
  const std::scoped_lock lock(registry().mutex);
  return registry().hooks;
}

void run_inside(std::span<const std::shared_ptr<LaunchHook>> hooks, const Launch& launch,
                c10::function_ref<void()> run) {
  if (hooks.empty()) return run();
  const auto inner = [&] { run_inside(hooks.first(hooks.size() - 1), launch, run); };
  if (launch.kind != LaunchKind::kFallback && hooks.back()->wants_only_fallbacks()) return inner();
  hooks.back()->around(launch, inner);
}

// With the registry's lock held.
void publish(const Hooks& hooks) {
  const bool is_any_capturing = registry().capturing_threads > 0;
  detail::has_launch_hooks = is_any_capturing || !hooks.empty();
  detail::has_hooks_for_all_launches =
      is_any_capturing || !std::ranges::all_of(hooks, &LaunchHook::wants_only_fallbacks);
  allows_native_graphs = std::ranges::all_of(hooks, [](const auto& hook) {
    return hook->wants_only_fallbacks() || dynamic_cast<GraphBlindHook*>(hook.get()) != nullptr;
  });
}

Operand describe_operand(const at::Tensor& tensor, size_t argument, bool is_written) {
  Operand operand{.argument = argument,
                  .device = tensor.device(),
                  .dtype = tensor.scalar_type(),
                  .is_written = is_written};
  if (tensor.layout() == at::kStrided && !tensor.is_nested()) {
    operand.storage = tensor.storage().data();
    operand.storage_bytes = tensor.storage().nbytes();
    operand.offset = tensor.storage_offset();
    operand.sizes = tensor.sizes().vec();
    operand.strides = tensor.strides().vec();
    if (const Tiling* tiling = tiling_of(tensor)) {
      operand.format = tiling->format;
      operand.storage_bytes = tiling->bytes;
    }
  }
  return operand;
}

}  // namespace

const c10::OperatorHandle& copy_op() {
  static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::copy_", "");
  return op;
}

Launch describe_launch(LaunchKind kind, const c10::OperatorHandle& op, Stream& stream,
                       c10::ArrayRef<c10::IValue> arguments, std::optional<RandomDraw> random) {
  const ArgumentRoles roles(op.schema());
  Launch launch{.kind = kind, .op = op, .stream = &stream, .random = random};
  for (size_t i = 0; i < arguments.size(); ++i) {
    const bool is_scalar = !holds_tensors(arguments[i]) && !arguments[i].isGenerator();
    launch.scalars.push_back(is_scalar ? arguments[i] : c10::IValue());
    for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      launch.operands.push_back(describe_operand(tensor, i, roles.writes(i, arguments)));
    });
  }
  return launch;
}

void add_launch_hook(std::shared_ptr<LaunchHook> hook) {
  const std::scoped_lock lock(registry().mutex);
  registry().hooks.push_back(std::move(hook));
  publish(registry().hooks);
}

void remove_launch_hook(const LaunchHook* hook) {
  Hooks before;  // Dropped after the lock.
  const std::scoped_lock lock(registry().mutex);
  before = registry().hooks;
  std::erase_if(registry().hooks, [&](const auto& each) { return each.get() == hook; });
  publish(registry().hooks);
}

bool hooks_allow_native_graphs() { return allows_native_graphs.load(std::memory_order_relaxed); }

CapturingHook::CapturingHook() : outer_(std::exchange(capturing_hook, this)) {
  const std::scoped_lock lock(registry().mutex);
  ++registry().capturing_threads;
  publish(registry().hooks);
}

CapturingHook::~CapturingHook() {
  capturing_hook = outer_;
  const std::scoped_lock lock(registry().mutex);
  --registry().capturing_threads;
  publish(registry().hooks);
}

CapturingHook* CapturingHook::of_this_thread() { return capturing_hook; }

void report_composed(const c10::OperatorHandle& op, uint64_t launches) {
  if (!detail::has_launch_hooks.load(std::memory_order_relaxed) || capturing_hook != nullptr)
    return;
  for (const auto& hook : current_hooks()) hook->after_composed(op, launches);
}

void detail::launch_through_hooks(const Launch& launch, c10::function_ref<void()> run) {
  if (capturing_hook != nullptr) return capturing_hook->around(launch, run);
  run_inside(current_hooks(), launch, run);
}

}  // namespace dipu::backend
