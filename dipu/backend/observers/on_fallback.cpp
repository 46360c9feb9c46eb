#include "dipu/backend/observers/on_fallback.h"

#include <unordered_set>

#include "dipu/backend/observers/fallback_file.h"
#include "dipu/backend/observers/install.h"
#include "dipu/core/runtime/vendor.h"
#include "dipu/core/settings/settings.h"
#include "dipu/core/support/text.h"

namespace dipu::backend {
namespace {

FallbackCounter* process_counter = nullptr;
FallbackFile* process_file = nullptr;

// Other copies are launches of their own kind.
std::string work_of(const Launch& launch) {
  const std::string op = c10::toString(launch.op.operator_name());
  return op == "aten::copy_" ? op + ", into or out of a tiled format," : op;
}

class FallbackNotices final : public LaunchHook {
 public:
  explicit FallbackNotices(bool only_if_staged) : only_if_staged_(only_if_staged) {}

  [[nodiscard]] bool wants_only_fallbacks() const override { return true; }

  void around(const Launch& launch, c10::function_ref<void()> run) override {
    // The import starts no driver, so the first launch is the first to know the device.
    if (only_if_staged_ && launch.stream->device().is_host_addressable()) {
      remove_launch_hook(this);
      return run();
    }
    run();
    if (!is_avoidable_fallback(launch)) return;
    const std::scoped_lock lock(mutex_);
    if (!noticed_.insert(launch.op.operator_name()).second) return;
    const char* advice =
        " This is said once for each op. DIPU_ON_FALLBACK=REPORT measures the "
        "cost, and SILENT hides these lines.";
    notice(concat(work_of(launch), " falls back to the CPU.",
                  noticed_.size() == 1 && only_if_staged_ ? advice : ""));
  }

 private:
  bool only_if_staged_;
  std::mutex mutex_;
  std::unordered_set<c10::OperatorName> noticed_;
};

class FallbackRefusal final : public LaunchHook {
 public:
  [[nodiscard]] bool wants_only_fallbacks() const override { return true; }

  void around(const Launch& launch, c10::function_ref<void()> run) override {
    TORCH_CHECK(!is_avoidable_fallback(launch), work_of(launch),
                " would fall back to the CPU, which DIPU_ON_FALLBACK=ERROR forbids. dipu's vendor ",
                vendor()->name,
                " has no kernel for this call, or DIPU_FORCE_FALLBACK_OPS_LIST names it. Use "
                "another op or dtype, or set DIPU_ON_FALLBACK=REPORT to list all such ops.");
    run();
  }
};

}  // namespace

void install_reports() {
  const std::string& choice = settings()["DIPU_ON_FALLBACK"].text;
  const SettingValue& dump = settings()["DIPU_DUMP_OP_ARGS"];
  if (choice == "REPORT") {
    process_file = new FallbackFile;
    auto counter = std::make_shared<FallbackCounter>(
        [](const c10::OperatorName& op, const FallbackCost& cost) {
          process_file->update(op, cost);
        });
    process_counter = counter.get();
    add_launch_hook(std::move(counter));
  }
  if (choice == "ERROR") add_launch_hook(std::make_shared<FallbackRefusal>());
  const bool is_asked = choice == "NOTICE" || (dump.is_set && dump.number >= 0);
  if (is_asked || choice == "AUTO") add_launch_hook(std::make_shared<FallbackNotices>(!is_asked));
  if (dump.number > 0) add_launch_hook(make_op_dump(dump.number));
}

FallbackCounter* process_fallback_counter() { return process_counter; }

void remove_fallback_file() {
  if (process_file != nullptr) process_file->remove();
}

}  // namespace dipu::backend
