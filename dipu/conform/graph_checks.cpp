// Native graphs. They hold copies, which every vendor with streams has.
#include <thread>

#include "dipu/conform/resources.h"

namespace dipu::conform {
namespace {

// Two copies, of which the second reads what the first writes.
class Relay {
 public:
  // `meanwhile` runs between the two, while the capture lasts.
  explicit Relay(const std::function<void()>& meanwhile = nullptr) {
    start.scramble();
    middle_.scramble();
    before = end.scramble();
    if (!DIPU_ASK(graphs->capture_begin, device_, captured.handle()).is_ok_or(DIPU_UNSUPPORTED)) {
      absent("capture_begin answered DIPU_UNSUPPORTED");
    }
    bool is_queued = queue_copy(middle_, start);
    if (meanwhile) meanwhile();
    is_queued = queue_copy(end, middle_) && is_queued;
    DIPU_MUST(graphs->capture_end, device_, captured.handle(), &graph_);
    if (is_queued) return;
    DIPU_MUST(graphs->destroy, device_, graph_);
    untested("copy_async declined to be captured");
  }
  ~Relay() { DIPU_MUST(graphs->destroy, device_, graph_); }
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;

  void launch_on(const Queue& queue) const {
    if (DIPU_ASK(graphs->launch, device_, graph_, queue.handle()).is_ok_or(DIPU_UNSUPPORTED))
      return;
    queue.finish();
    untested("launch answered DIPU_UNSUPPORTED");
  }

  void expect_to_work_on(const Queue& queue) const {
    const Bytes sent = start.scramble();
    launch_on(queue);
    queue.finish();
    expect_bytes("graphs.launch", "at the end of two captured copies", end.read(), sent);
  }

  Queue captured;
  Buffer start{Place::kDevice, kCopyArea};
  Buffer end{Place::kDevice, kCopyArea};
  Bytes before;  // What `end` held before the capture.

 private:
  [[nodiscard]] bool queue_copy(const Buffer& to, const Buffer& from) const {
    return DIPU_ASK(streams->copy_async, device_, captured.handle(), DIPU_COPY_WITHIN_DEVICE,
                    to.at(), from.at(), to.size())
        .is_ok_or(DIPU_UNSUPPORTED);
  }

  int32_t device_ = first_device();
  Buffer middle_{Place::kDevice, kCopyArea};
  DipuGraph graph_ = nullptr;
};

void need_graphs() {
  DIPU_NEED(graphs);
  if (table()->streams == nullptr) wrong("graphs", "the table has no streams group");
}

void check_capture_runs_nothing() {
  need_graphs();
  const Relay relay;
  relay.captured.finish();
  expect_bytes("graphs.capture_begin", "in a captured copy's destination, before any launch",
               relay.end.read(), relay.before);
}

void check_launches() {
  need_graphs();
  const Relay relay;
  const Queue other;
  for (const Queue* queue : {&other, &other, &relay.captured}) relay.expect_to_work_on(*queue);
}

void check_launch_order() {
  need_graphs();
  constexpr size_t kLaunches = 2;
  const Relay relay;
  const Buffer inputs(Place::kDevice, kLaunches * kCopyArea);
  const Buffer outputs(Place::kDevice, kLaunches * kCopyArea);
  const Bytes sent = inputs.scramble();
  outputs.scramble();
  Queue queue;
  queue.stall();
  for (size_t offset = 0; offset < inputs.size(); offset += kCopyArea) {
    queue.copy(DIPU_COPY_WITHIN_DEVICE, relay.start.at(), inputs.at(offset), kCopyArea);
    relay.launch_on(queue);
    queue.copy(DIPU_COPY_WITHIN_DEVICE, outputs.at(offset), relay.end.at(), kCopyArea);
  }
  queue.finish();
  expect_bytes("graphs.launch", "after launches between other copies", outputs.read(), sent);
}

void check_work_beside_a_capture() {
  need_graphs();
  const Relay relay([] {
    const Buffer from(Place::kDevice, kCopyArea);
    const Buffer to(Place::kDevice, kCopyArea);
    std::thread([&] {
      const Queue queue;
      const Bytes sent = from.scramble();
      queue.copy(to, from);
      queue.finish();
      expect_bytes("graphs.capture_begin", "in another thread's copy", to.read(), sent);
    }).join();
  });
  relay.expect_to_work_on(relay.captured);
}

void check_many_graphs() {
  need_graphs();
  constexpr int kMoreThanDriversHold = 2100;
  const int32_t device = first_device();
  const Relay kept;
  for (int i = 0; i < kMoreThanDriversHold; ++i) {
    if (!DIPU_ASK(graphs->capture_begin, device, kept.captured.handle())
             .is_ok_or(DIPU_OUT_OF_MEMORY)) {
      wrong("graphs.destroy", concat("no graph is left after ", i, " were made and destroyed"));
    }
    DipuGraph empty = nullptr;
    DIPU_MUST(graphs->capture_end, device, kept.captured.handle(), &empty);
    DIPU_MUST(graphs->destroy, device, empty);
  }
  kept.expect_to_work_on(kept.captured);
}

constexpr auto kGraphChecks = std::to_array<Check>({
    {"graphs.capture", "graphs.capture_begin", "Captured work is kept, and does not run.",
     check_capture_runs_nothing},
    {"graphs.launch", "graphs.launch",
     "Each launch, on any stream, runs all of the work on what the memory then holds.",
     check_launches},
    {"graphs.order", "graphs.launch",
     "A launch takes its place in the stream's order, even while an earlier one is queued.",
     check_launch_order},
    {"graphs.other_work", "graphs.capture_begin",
     "During a capture, allocations and the work of other threads go on.",
     check_work_beside_a_capture},
    {"graphs.destroy", "graphs.destroy",
     "A graph may be empty, and destroying one makes room for another.", check_many_graphs},
});

}  // namespace

std::span<const Check> graph_checks() { return kGraphChecks; }

}  // namespace dipu::conform
