#include "dipu/backend/observers/kineto.h"

#define FMT_HEADER_ONLY
#define KINETO_NAMESPACE libkineto
#include <kineto/libkineto.h>
#include <kineto/output_base.h>

#include <algorithm>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/base/torch_release.h"
#include "dipu/backend/observers/timeline.h"
#include "dipu/core/support/text.h"

namespace dipu::backend {
namespace {

using libkineto::ActivityType;
using libkineto::GenericTraceActivity;
using Types = std::set<ActivityType>;

// Ids that a thread pushed for an earlier profile are never popped, and must not be used.
struct OpenIds {
  uint64_t profile = 0;
  std::vector<uint64_t> ops;
  std::vector<uint64_t> annotations;
};

std::atomic<uint64_t> profile_number = 0;

OpenIds& open_ids() {
  thread_local OpenIds ids;
  if (ids.profile != profile_number) ids = {.profile = profile_number};
  return ids;
}

Correlation correlate() {
  const auto last = [](const std::vector<uint64_t>& ids) { return ids.empty() ? 0 : ids.back(); };
  return {last(open_ids().ops), last(open_ids().annotations)};
}

void pop(std::vector<uint64_t>& ids) {
  if (!ids.empty()) ids.pop_back();
}

// Kineto writes names into JSON as they are.
std::string harmless(std::string text) {
  std::ranges::replace(text, '"', '\'');
  std::ranges::replace(text, '\\', '/');
  std::ranges::replace_if(text, [](unsigned char each) { return each < ' '; }, ' ');
  return text;
}

libkineto::ResourceInfo lane(int64_t process, int64_t id, const std::string& name) {
#if DIPU_TORCH_AT_LEAST(2, 13)
  return {id, id, process, name};
#else
  return {process, id, id, name};
#endif
}

// Viewers drop a span that ends outside the one it starts in, as a range would among the frames of
// its thread. So ranges have a lane beside each thread's, numbered above every thread.
constexpr auto kFirstRangeLane = static_cast<int32_t>(libkineto::kExceedMaxPid);

class Session;

// Guards the pointer, and the ranges that any thread may add to the session.
std::mutex running_mutex;
Session* running = nullptr;

class Session final : public libkineto::IActivityProfilerSession {
 public:
  explicit Session(Types types) : types_(std::move(types)) {}
  ~Session() override { leave(); }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  void start() override {
    ++profile_number;
    const std::scoped_lock lock(running_mutex);
    started_ = nanoseconds_since_epoch();
    running = this;
    follow_devices(true);
  }

  void stop() override {
    leave();
    try {
      spans_ = timeline_->finish();
    } catch (const std::exception& error) {
      notice(concat("the profile lacks the devices' times. ", error.what()));
    }
  }

  void follow_devices(bool is_on) {
    remove_launch_hook(timeline_.get());
    if (is_on && (types_.contains(ActivityType::CONCURRENT_KERNEL) ||
                  types_.contains(ActivityType::GPU_MEMCPY))) {
      add_launch_hook(timeline_);
    }
  }

  void add_range(const std::string& name, int64_t start) {
    // PyTorch warns about any annotation that it did not make itself.
    GenericTraceActivity& range = add(ActivityType::CUDA_RUNTIME, harmless(name));
    range.device = libkineto::processId();
    range.resource = kFirstRangeLane + libkineto::systemThreadId();
    threads_with_ranges_.insert(libkineto::systemThreadId());
    range.startTime = std::max(start, started_);
    range.endTime = nanoseconds_since_epoch();
  }

  void pushCorrelationId(uint64_t id) override { open_ids().ops.push_back(id); }
  void popCorrelationId() override { pop(open_ids().ops); }
  void pushUserCorrelationId(uint64_t id) override { open_ids().annotations.push_back(id); }
  void popUserCorrelationId() override { pop(open_ids().annotations); }

  void processTrace(libkineto::ActivityLogger& logger) override {
    processTrace(logger, [](int32_t /*id*/) { return nullptr; }, 0, 0);
  }

  void processTrace(libkineto::ActivityLogger& logger, libkineto::getLinkedActivityCallback find,
                    int64_t start, int64_t end) override {
    buffer_->span = {start, end, "dipu"};
    std::set<const Device*> devices;
    for (const DeviceSpan& span : spans_) {
      add_span(span, find);
      annotate(span, find);
      streams_.insert(span.stream);
      devices.insert(&span.stream->device());
    }
    for (const Device* device : devices) {
      const int64_t index = device->index();
      logger.handleDeviceInfo({index, libkineto::kExceedMaxPid + index,
                               harmless(device->info().name), concat("GPU ", index)},
                              start);
    }
    for (const auto& activity : buffer_->activities) {
      if (types_.contains(activity->type())) logger.handleActivity(*activity);
    }
  }

  std::vector<std::string> errors() override { return {}; }
  // It allows for one device only.
  std::unique_ptr<libkineto::DeviceInfo> getDeviceInfo() override { return nullptr; }

  std::vector<libkineto::ResourceInfo> getResourceInfos() override {
    std::vector<libkineto::ResourceInfo> lanes;
    lanes.reserve(streams_.size() + threads_with_ranges_.size());
    for (const Stream* stream : streams_) {
      lanes.push_back(
          lane(stream->device().index(), stream->id(), concat("stream ", stream->id())));
    }
    for (const int32_t thread : threads_with_ranges_) {
      lanes.push_back(lane(libkineto::processId(), kFirstRangeLane + thread,
                           concat("NVTX of thread ", thread)));
    }
    return lanes;
  }

  std::unique_ptr<libkineto::CpuTraceBuffer> getTraceBuffer() override {
    return std::move(buffer_);
  }

 private:
  void leave() {
    const std::scoped_lock lock(running_mutex);
    if (running == this) running = nullptr;
    follow_devices(false);
  }

  GenericTraceActivity& add(ActivityType type, const std::string& name) {
    buffer_->emplace_activity(buffer_->span, type, name);
    return *buffer_->activities.back();
  }

  GenericTraceActivity& add_to_lane(ActivityType type, const std::string& name,
                                    const DeviceSpan& span) {
    GenericTraceActivity& activity = add(type, name);
    activity.device = span.stream->device().index();
    activity.resource = static_cast<int32_t>(span.stream->id());
    activity.startTime = span.start;
    activity.endTime = span.end;
    return activity;
  }

  void add_span(const DeviceSpan& span, const libkineto::getLinkedActivityCallback& find) {
    GenericTraceActivity& activity = add_to_lane(
        span.kind == LaunchKind::kCopy ? ActivityType::GPU_MEMCPY : ActivityType::CONCURRENT_KERNEL,
        span.name, span);
    activity.id = static_cast<int32_t>(span.correlation.op);
    if (activity.id != 0) activity.linked = find(activity.id);
    activity.addMetadata("device", std::to_string(activity.device));
    activity.addMetadata("stream", std::to_string(activity.resource));
    if (span.kind != LaunchKind::kKernel) activity.addMetadata("bytes", std::to_string(span.bytes));
  }

  // A `record_function` covers, in each lane, the work that was launched inside it.
  void annotate(const DeviceSpan& span, const libkineto::getLinkedActivityCallback& find) {
    const auto id = static_cast<int32_t>(span.correlation.annotation);
    const libkineto::ITraceActivity* on_cpu = id != 0 ? find(id) : nullptr;
    if (on_cpu == nullptr) return;
    GenericTraceActivity*& annotation = annotations_[{span.stream, id}];
    if (annotation == nullptr) {
      annotation = &add_to_lane(ActivityType::GPU_USER_ANNOTATION, on_cpu->name(), span);
      annotation->id = id;
    }
    annotation->endTime = span.end;
  }

  Types types_;
  int64_t started_ = 0;
  std::shared_ptr<Timeline> timeline_ = std::make_shared<Timeline>(correlate);
  std::vector<DeviceSpan> spans_;
  std::set<const Stream*> streams_;
  std::set<int32_t> threads_with_ranges_;
  std::map<std::pair<const Stream*, int32_t>, GenericTraceActivity*> annotations_;
  std::unique_ptr<libkineto::CpuTraceBuffer> buffer_ =
      std::make_unique<libkineto::CpuTraceBuffer>();
};

class Profiler final : public libkineto::IActivityProfiler {
 public:
  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] const Types& availableActivities() const override { return types_; }

  std::unique_ptr<libkineto::IActivityProfilerSession> configure(
      const Types& types, const libkineto::Config& /*config*/) override {
    return std::make_unique<Session>(types);
  }

  std::unique_ptr<libkineto::IActivityProfilerSession> configure(
      int64_t /*start_ms*/, int64_t /*duration_ms*/, const Types& types,
      const libkineto::Config& config) override {
    return configure(types, config);
  }

 private:
  std::string name_ = "dipu";
  Types types_ = {ActivityType::CONCURRENT_KERNEL, ActivityType::GPU_MEMCPY,
                  ActivityType::GPU_USER_ANNOTATION, ActivityType::CUDA_RUNTIME};
};

}  // namespace

void install_kineto_profiler() {
  // Left to itself, the CUDA wheel's Kineto would start NVIDIA's tracer.
  if (mode() != Mode::kSeparate && !libkineto::api().isProfilerRegistered()) {
    libkineto_init(/*cpuOnly=*/true, /*logOnError=*/true);
    libkineto::api().suppressLogMessages();
  }
  libkineto::api().registerProfilerFactory([] { return std::make_unique<Profiler>(); });
}

void set_device_profiling(bool is_on) {
  const std::scoped_lock lock(running_mutex);
  if (running != nullptr) running->follow_devices(is_on);
}

void report_range(const std::string& name, int64_t start_since_epoch_ns) {
  const std::scoped_lock lock(running_mutex);
  if (running != nullptr) running->add_range(name, start_since_epoch_ns);
}

}  // namespace dipu::backend
