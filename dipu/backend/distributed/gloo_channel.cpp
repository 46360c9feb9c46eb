// Gloo as a channel. The caller hands it the buffers, in program order; a lane then waits for each
// call in turn and finishes it, which gives the order of a stream.
#include <algorithm>
#include <map>

#include "dipu/backend/distributed/gloo_job.h"
#include "dipu/backend/memory/allocator_bridge.h"
#include "dipu/core/runtime/memory_access.h"
#include "dipu/core/runtime/wait.h"
#include "dipu/core/runtime/wait_purpose.h"
#include "dipu/core/support/text.h"

namespace dipu::backend::distributed {
namespace {

// NCCL buffers small messages, so programs get away with sending before they receive.
constexpr size_t kLargestBufferedSend = size_t{64} << 10;
constexpr size_t kMostBufferedSends = 1024;
constexpr std::chrono::seconds kQuietWaitForReceivers{5};

// A full queue holds the CPU back, as CUDA's does.
constexpr size_t kMostQueuedCalls = 1024;

GlooJob& as_gloo(const std::shared_ptr<Lane::Job>& job) { return static_cast<GlooJob&>(*job); }

class GlooChannel final : public Channel {
 public:
  GlooChannel(Gloo gloo, ChannelOptions options)
      : options_(std::move(options)), gloo_(std::move(gloo)) {}

  [[nodiscard]] bool can_reduce(c10::ScalarType dtype, Combine combine) const override {
    constexpr std::array kTypes = {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16,
                                   at::kChar,  at::kByte,   at::kInt,  at::kLong};
    return combine != Combine::kAverage && std::ranges::count(kTypes, dtype) > 0;
  }

  // Gloo's all-gather copies everything once more, and its reduce-scatter is an all-reduce.
  [[nodiscard]] bool has_sharded_steps() const override { return false; }

  Stream& stream_for(Device& device) override {
    if (!device.is_asynchronous()) return current_stream(device);
    Stream*& stream = streams_[device.index()];
    if (stream == nullptr) stream = &pool_stream(device, options_.stream_priority);
    return *stream;
  }

  void await_conflicts(const Call& call) override {
    if (call.link) await_conflicts_among(lane_for(Call{})->jobs(), call);  // The collectives.
    await_conflicts_among(lane_for(call)->jobs(), call);
  }

  static void await_conflicts_among(const Lane::Jobs& jobs, const Call& call) {
    if (jobs.empty()) return;
    if (!call.link && jobs.size() >= kMostQueuedCalls)
      as_gloo(jobs[0]).operation()->await_settling();
    std::vector<std::pair<Extent, bool>> uses;
    uses.reserve(call.inputs.size() + call.outputs.size());
    for (const Tensor& input : call.inputs) uses.emplace_back(Extent(input), false);
    for (const Tensor& output : call.outputs) uses.emplace_back(Extent(output), true);
    const auto latest = std::find_if(jobs.rbegin(), jobs.rend(), [&](const auto& job) {
      return std::ranges::any_of(uses, [&](const auto& use) {
        return as_gloo(job).conflicts_with(use.first, use.second);
      });
    });
    if (latest != jobs.rend()) as_gloo(*latest).operation()->await_settling();
  }

  void run(Plan given, const Call& call, const std::shared_ptr<Operation>& operation) override {
    const auto job = new_job(call);
    const Plan& plan = job->adopt(std::move(given), call, operation);
    const std::vector<Tensor> lent = lend_all(*job, plan, *operation->stream());
    auto next = lent.begin();
    try {
      for (const Tensor& tensor : plan.sparse()) job->post_sparse(tensor, *next++);
      for (const Step& step : plan.steps()) job->post(step, *next++);
      for (const Transfer& transfer : plan.transfers()) {
        const auto carrier = is_buffered(transfer) ? new_job(call) : job;
        carrier->post(transfer, options_.peer_of(transfer), *next++);
        if (carrier != job) outbox_->push(carrier);
      }
    } catch (const std::exception& error) {
      job->fail(error);
    }
    lane_for(call)->push(job);
  }

  void finish(const Device& device) override {
    for (const auto& [link, lane] : lanes()) {
      for (const auto& job : lane->jobs()) {
        Operation& operation = *as_gloo(job).operation();
        if (&operation.stream()->device() == &device) operation.await_settling();
      }
    }
  }

  void close() override {
    std::vector<std::shared_ptr<Lane>> all = {outbox_};
    for (const auto& [link, lane] : lanes()) {
      all.push_back(lane);
      if (!link || link->is_sent) continue;
      for (const auto& job : lane->jobs()) as_gloo(job).interrupt();  // Nobody needs the message.
    }
    const auto is_over = [&](Lane& lane, auto pause) {
      return options_.health->has_failed() || lane.is_idle(pause);
    };
    const auto patience = std::chrono::steady_clock::now() + kQuietWaitForReceivers;
    wait_until([&](auto pause) {
      return is_over(*outbox_, pause) || std::chrono::steady_clock::now() > patience;
    });
    if (const size_t unsent = outbox_->size(); unsent > 0 && !options_.health->has_failed()) {
      notice(concat("closing a process group waits, up to its timeout, for other ranks to receive ",
                    unsent, " of this rank's sends."));
    }
    for (const auto& lane : all) wait_until([&](auto pause) { return is_over(*lane, pause); });
    for (const auto& lane : all) abandon(*lane);
    Gloo gloo;
    const std::scoped_lock lock(mutex_);
    gloo_.swap(gloo);
  }

 private:
  using Lanes = std::map<std::optional<Link>, std::shared_ptr<Lane>>;

  std::shared_ptr<GlooJob> new_job(const Call& call) {
    const std::scoped_lock lock(mutex_);
    TORCH_CHECK(gloo_, "The process group has been destroyed.");
    return std::make_shared<GlooJob>(gloo_, options_.health, call);
  }

  Lanes lanes() {
    const std::scoped_lock lock(mutex_);
    return lanes_;
  }

  std::shared_ptr<Lane> lane_for(const Call& call) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = lanes_.find(call.link); found != lanes_.end()) return found->second;
    // A program may use a new tag for each message, so an idle lane takes over the new link.
    const auto idle = std::ranges::find_if(
        lanes_, [](const auto& each) { return each.first && each.second->is_idle(); });
    if (idle == lanes_.end()) return lanes_[call.link] = std::make_shared<Lane>();
    return lanes_[call.link] = lanes_.extract(idle).mapped();
  }

  [[nodiscard]] bool is_buffered(const Transfer& transfer) const {
    return has_room_ && transfer.is_sent && transfer.tag != kCollectiveTag &&
           transfer.buffer.nbytes() <= kLargestBufferedSend;
  }

  // All of them before any is posted, so that a failure here leaves the ranks in step.
  std::vector<Tensor> lend_all(GlooJob& job, const Plan& plan, const Stream& stream) {
    const MemoryAccess access;
    const WaitPurpose staging(stream.device().vendor(), DIPU_WAIT_FOR_STAGING);
    has_room_ = outbox_->size() < kMostBufferedSends;
    std::vector<Tensor> lent;
    for (const Tensor& tensor : plan.sparse()) lent.push_back(tensor.cpu());
    for (const Step& step : plan.steps()) {
      // Gloo's reduce overwrites the buffers of all ranks.
      const bool is_scratch = step.kind == Step::kReduce && !step.destination.defined();
      lent.push_back(
          job.lend(step.buffer(), step.source.defined(), step.destination.defined(), is_scratch));
    }
    const Transfer* last_sent = nullptr;
    Tensor last_lent;
    for (const Transfer& each : plan.transfers()) {
      if (!each.is_sent) {
        lent.push_back(job.lend(each.buffer, /*is_read=*/false, /*is_written=*/true));
        continue;
      }
      if (last_sent == nullptr || !last_sent->buffer.is_same(each.buffer)) {
        last_lent =
            job.lend(each.buffer, /*is_read=*/true, /*is_written=*/false, is_buffered(each));
      }
      last_sent = &each;
      lent.push_back(last_lent);
    }
    return lent;
  }

  // After a failure. A collective that Gloo is still in keeps its job, and so its memory.
  void abandon(Lane& lane) const {
    constexpr std::chrono::milliseconds kGrace{200};
    for (const auto& job : lane.jobs()) {
      as_gloo(job).interrupt();
      if (const auto& operation = as_gloo(job).operation()) {
        operation->settle(options_.health->error());
      }
    }
    const auto end = std::chrono::steady_clock::now() + kGrace;
    wait_until(
        [&](auto pause) { return lane.is_idle(pause) || std::chrono::steady_clock::now() > end; });
  }

  ChannelOptions options_;
  std::map<int, Stream*> streams_;
  std::shared_ptr<Lane> outbox_ = std::make_shared<Lane>();
  bool has_room_ = true;  // In the outbox, for the present call.

  std::mutex mutex_;
  Gloo gloo_;
  Lanes lanes_;
};

}  // namespace

std::shared_ptr<Channel> open_gloo_channel(c10d::Backend& gloo, ChannelOptions options) {
  return std::make_shared<GlooChannel>(Gloo::reclaim_copy(&gloo), std::move(options));
}

}  // namespace dipu::backend::distributed
