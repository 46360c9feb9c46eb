#include "dipu/backend/launch/known_integers.h"

#include <algorithm>
#include <mutex>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/launch/capture.h"

namespace dipu::backend {
namespace {

constexpr size_t kMostKnownTensors = 16;
// Watching costs every launch a little, so it ends when so many have passed without a read.
constexpr int kMostLaunchesUnread = 1024;

// What tells one tensor's contents from another's. An extension's own kernel is no launch, but
// raises the version.
struct IntegersKey {
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // A new one may get the same memory.
  uintptr_t first;
  uintptr_t end;
  int64_t count;
  c10::ScalarType dtype;
  uint32_t version;

  bool operator==(const IntegersKey&) const = default;
};

struct KnownIntegers {
  IntegersKey key;
  uint64_t reading;  // Tells apart the reads of one tensor.
  std::optional<std::vector<int64_t>> values;
};

std::vector<int64_t> download_integers(const at::Tensor& tensor) {
  const at::Tensor values = tensor.to(at::kCPU).to(at::kLong).contiguous();
  return {values.const_data_ptr<int64_t>(), values.const_data_ptr<int64_t>() + values.numel()};
}

// It is among the hooks exactly while it knows something.
class IntegerWatch final : public GraphBlindHook,
                           public std::enable_shared_from_this<IntegerWatch> {
 public:
  std::vector<int64_t> read(const at::Tensor& tensor, const IntegersKey& key) {
    uint64_t reading = 0;
    {
      const std::scoped_lock lock(mutex_);
      launches_unread_ = 0;
      for (const KnownIntegers& each : known_) {
        if (each.key == key && each.values) return *each.values;
      }
      if (known_.empty()) add_launch_hook(shared_from_this());
      if (known_.size() == kMostKnownTensors) known_.erase(known_.begin());
      reading = ++readings_;
      known_.push_back({key, reading, std::nullopt});
      knows_any_ = true;
    }
    std::vector<int64_t> values = download_integers(tensor);
    const std::scoped_lock lock(mutex_);
    const auto unwritten = std::ranges::find(known_, reading, &KnownIntegers::reading);
    if (unwritten != known_.end()) unwritten->values = values;
    return values;
  }

  void around(const Launch& launch, c10::function_ref<void()> run) override {
    // A kernel in Python, such as Triton's, does not say what it writes.
    const bool may_write_all = launch.kind == LaunchKind::kFallback &&
                               !launch.op.operator_name().name.starts_with("aten::");
    for (const Operand& operand : launch.operands) {
      if (operand.is_written || may_write_all) forget(operand.storage, operand.storage_bytes);
    }
    if (++launches_unread_ > kMostLaunchesUnread) forget(nullptr, SIZE_MAX);
    run();
  }

  void forget(const void* address, size_t bytes) {
    if (!knows_any_) return;
    const auto first = reinterpret_cast<uintptr_t>(address);
    const std::scoped_lock lock(mutex_);
    const size_t count = std::erase_if(known_, [&](const KnownIntegers& each) {
      return each.key.first < first + bytes && first < each.key.end;
    });
    knows_any_ = !known_.empty();
    if (count > 0 && known_.empty()) remove_launch_hook(this);
  }

 private:
  std::mutex mutex_;
  std::vector<KnownIntegers> known_;
  uint64_t readings_ = 0;
  std::atomic<bool> knows_any_ = false;
  std::atomic<int> launches_unread_ = 0;
};

IntegerWatch& integer_watch() {
  static auto* const instance = new std::shared_ptr(std::make_shared<IntegerWatch>());
  return **instance;
}

}  // namespace

std::vector<int64_t> read_integers(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.dim() == 1, "Expected a list of integers, but got size ", tensor.sizes());
  if (tensor.numel() == 0) return {};
  if (tensor.device().type() != device_type() ||
      device_at(tensor.device().index()).is_host_addressable()) {
    return download_integers(tensor);
  }
  const auto first = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
  const int64_t bytes = (((tensor.numel() - 1) * tensor.stride(0)) + 1) * tensor.element_size();
  const uint32_t version = tensor.is_inference() ? 0 : static_cast<uint32_t>(tensor._version());
  return integer_watch().read(tensor, {.storage = tensor.storage().getWeakStorageImpl(),
                                       .first = first,
                                       .end = first + static_cast<uintptr_t>(bytes),
                                       .count = tensor.numel(),
                                       .dtype = tensor.scalar_type(),
                                       .version = version});
}

void forget_integers_in(const at::Tensor& tensor) {
  if (tensor.has_storage())
    integer_watch().forget(tensor.storage().data(), tensor.storage().nbytes());
}

void forget_integers_at(const void* address, size_t bytes) {
  integer_watch().forget(address, bytes);
}

}  // namespace dipu::backend
