// A communicator of the vendor's. Its work is queued on a stream, so the CPU does not wait.
#include <ATen/Context.h>

#include <deque>
#include <thread>

#include "dipu/backend/distributed/channel.h"
#include "dipu/backend/memory/allocator_bridge.h"
#include "dipu/core/runtime/memory_access.h"
#include "dipu/core/runtime/wait.h"
#include "dipu/core/runtime/wait_purpose.h"
#include "dipu/core/support/error.h"
#include "dipu/core/support/text.h"

namespace dipu::backend::distributed {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kWatchInterval{50};

void* address_of(const at::Tensor& tensor) { return const_cast<void*>(tensor.const_data_ptr()); }

class VendorChannel final : public Channel {
 public:
  VendorChannel(Device& device, const DipuMeetingPoint& point, ChannelOptions options)
      : options_(std::move(options)),
        vendor_(&device.vendor()),
        group_(device.vendor()->collectives),
        stream_(&pool_stream(device, options_.stream_priority)) {
    if (options_.is_pair && group_->pair_create != nullptr) {
      vendor_->call("create a communicator", group_->pair_create, device.ordinal(), &point,
                    options_.rank, &communicator_);
    } else {
      vendor_->call("create a communicator", group_->communicator_create, device.ordinal(), &point,
                    options_.rank, options_.size, &communicator_);
    }
    if (!device.is_asynchronous()) return;
    watchdog_ = std::thread([this] { watch(); });
    options_.health->on_failure(this, [this] { abandon(); });
  }

  ~VendorChannel() override { stop(); }

  [[nodiscard]] bool can_reduce(c10::ScalarType dtype, Combine combine) const override {
    DipuError ignored;
    return combine <= Combine::kAverage &&
           group_->can_reduce(stream_->device().ordinal(), static_cast<int32_t>(dtype),
                              static_cast<int32_t>(combine), &ignored) == DIPU_OK;
  }

  [[nodiscard]] bool has_sharded_steps() const override { return true; }

  [[nodiscard]] bool has_all_to_all() const override {
    DipuError ignored;
    return group_->all_to_all != nullptr && group_->can_all_to_all != nullptr &&
           group_->can_all_to_all(stream_->device().ordinal(), &ignored) == DIPU_OK;
  }

  Stream& stream_for(Device& /*device*/) override { return *stream_; }

  void run(Plan plan, const Call& call, const std::shared_ptr<Operation>& operation) override {
    TORCH_CHECK_NOT_IMPLEMENTED(plan.sparse().empty(), "The collectives of ", (*vendor_)->name,
                                " take no sparse tensors. Use dense ones, or a \"gloo\" group.");
    Event end(stream_->device());
    std::string failure;
    {
      const MemoryAccess access;
      const std::scoped_lock lock(communicator_mutex_);
      options_.health->check();
      TORCH_CHECK(!is_destroyed_, "The process group has been destroyed.");
      try {
        queue(plan);
        end.record(*stream_);
      } catch (const DeviceError& error) {
        failure = concat(call.name, " failed: ", error.what(), '.');
      }
      if (is_abandoned_) abandon();  // The group failed meanwhile, and this work came too late.
    }
    if (!failure.empty() || is_abandoned_) {
      options_.health->fail(failure);  // It waits for a failure that is under way, and keeps that.
      options_.health->check();
    }
    if (stream_->device().is_asynchronous()) {
      const std::scoped_lock lock(mutex_);
      pending_.push_back({std::move(end), call.name, call.timeout, Clock::now()});
    }
    plan.finish();
    operation->settle();
  }

  void close() override {
    {
      const std::scoped_lock lock(mutex_);
      is_closing_ = true;
    }
    changed_.notify_all();
    wait_until([&](auto timeout) {
      std::unique_lock lock(mutex_);
      return changed_.wait_for(lock, timeout, [&] { return pending_.empty(); });
    });
    stop();
  }

 private:
  struct Pending {
    Event end;
    const char* name;
    Timeout timeout;
    Clock::time_point start;
  };

  void queue(const Plan& plan) const {
    if (group_->set_deterministic != nullptr) {
      vendor_->call("choose deterministic collectives", group_->set_deterministic, communicator_,
                    at::globalContext().deterministicAlgorithms() ? 1 : 0);
    }
    for (const Step& step : plan.steps()) queue(step);
    queue(plan.transfers());
  }

  void queue(const Step& step) const {
    const at::Tensor& buffer = step.buffer();
    const auto call = [&](const char* action, auto function, auto... arguments) {
      vendor_->call(action, function, communicator_, stream_->native(), arguments...);
    };
    const auto dtype = static_cast<int32_t>(buffer.scalar_type());
    const auto reduction = static_cast<int32_t>(step.combine);
    switch (step.kind) {
      case Step::kAllReduce:
        return call("all-reduce", group_->all_reduce, address_of(buffer), buffer.numel(), dtype,
                    reduction);
      case Step::kReduce:
        return call("reduce", group_->reduce, address_of(buffer), buffer.numel(), dtype, reduction,
                    step.root);
      case Step::kReduceScatter:
        return call("reduce-scatter", group_->reduce_scatter, address_of(step.destination),
                    address_of(step.source), step.destination.numel(), dtype, reduction);
      case Step::kBroadcast:
        return call("broadcast", group_->broadcast, address_of(buffer), buffer.nbytes(), step.root);
      case Step::kAllGather:
        return call("all-gather", group_->all_gather, address_of(step.destination),
                    address_of(step.source), step.source.nbytes());
      case Step::kAllToAll:
        return call("all-to-all", group_->all_to_all, address_of(step.destination),
                    step.received_bytes.data(), address_of(step.source), step.sent_bytes.data());
    }
  }

  void queue(const std::vector<Transfer>& transfers) const {
    if (transfers.empty()) return;
    std::vector<DipuTransfer> sides;
    sides.reserve(transfers.size());
    for (const Transfer& each : transfers) {
      sides.push_back({address_of(each.buffer), each.buffer.nbytes(), options_.peer_of(each),
                       each.is_sent ? 1 : 0});
    }
    vendor_->call("send and receive", group_->exchange, communicator_, stream_->native(),
                  sides.data(), sides.size());
  }

  // With the lock held.
  void inspect() {
    if (pending_.empty()) return;
    const char* name = pending_.front().name;
    const auto fail = [&](const std::string& what, Health::Cause cause) {
      options_.health->fail(concat(name, what), cause, /*spoils_results=*/true);
    };
    try {
      while (!pending_.empty() && pending_.front().end.has_passed()) pending_.pop_front();
      if (pending_.empty()) return;  // Another rank is free to exit now.
      name = pending_.front().name;
      vendor_->call("reach the other ranks", group_->communicator_check, communicator_);
    } catch (const DeviceError& error) {
      return fail(concat(" failed: ", error.what(), '.'), Health::Cause::kOther);
    }
    if (Clock::now() - pending_.front().start < pending_.front().timeout) return;
    fail(timed_out_after(pending_.front().timeout), Health::Cause::kTimeout);
  }

  void watch() {
    const WaitPurpose purpose(*vendor_, DIPU_WAIT_FOR_MEMORY);  // Its polls must order nothing.
    std::unique_lock lock(mutex_);
    while (!is_stopped_) {
      if (!options_.health->has_failed()) inspect();
      if (options_.health->has_failed()) {
        lock.unlock();
        destroy();
        lock.lock();
        pending_.clear();
      }
      if (is_closing_) changed_.notify_all();
      changed_.wait_for(lock, is_closing_ ? std::chrono::milliseconds(1) : kWatchInterval);
    }
  }

  // It takes no lock, since `run` may be blocked behind the very work that this ends.
  void abandon() {
    is_abandoned_ = true;
    DipuError ignored;  // The group's own failure is the one to report.
    if (group_->communicator_abort != nullptr) {
      group_->communicator_abort(communicator_, stream_->native(), &ignored);
    }
  }

  void destroy() {
    const std::scoped_lock lock(communicator_mutex_);
    DipuError error{};
    if (!std::exchange(is_destroyed_, true) &&
        group_->communicator_destroy(communicator_, &error) != DIPU_OK &&
        !options_.health->has_failed()) {
      notice(concat("could not destroy a communicator: ", message_of(error)));
    }
  }

  void stop() {
    std::thread watchdog;
    {
      const std::scoped_lock lock(mutex_);
      is_stopped_ = true;
      watchdog.swap(watchdog_);
    }
    changed_.notify_all();
    if (watchdog.joinable()) watchdog.join();
    options_.health->forget(this);
    destroy();
  }

  ChannelOptions options_;
  const Vendor* vendor_;
  const DipuCollectiveGroup* group_;
  Stream* stream_;

  std::mutex communicator_mutex_;
  DipuCommunicator communicator_ = nullptr;
  bool is_destroyed_ = false;
  std::atomic<bool> is_abandoned_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Pending> pending_;
  bool is_closing_ = false;
  bool is_stopped_ = false;
  std::thread watchdog_;
};

}  // namespace

std::shared_ptr<Channel> open_vendor_channel(Device& device, const DipuMeetingPoint& point,
                                             ChannelOptions options) {
  return std::make_shared<VendorChannel>(device, point, std::move(options));
}

}  // namespace dipu::backend::distributed
