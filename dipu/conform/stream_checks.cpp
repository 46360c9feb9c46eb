// Streams and events. The contract cannot hold a stream still, so the checks of order put work
// behind a backlog, and look at it before the backlog could have run.
#include <unistd.h>

#include <chrono>
#include <deque>

#include "dipu/conform/resources.h"

namespace dipu::conform {
namespace {

constexpr int kRounds = 3;

double milliseconds_now() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::milli>(now).count();
}

// A copy that waits behind a backlog.
struct LateCopy {
  explicit LateCopy(int32_t device = first_device())
      : from(Place::kDevice, kCopyArea, device), to(Place::kDevice, kCopyArea, device) {}

  void queue_on(Queue& queue) {
    sent = from.scramble();
    to.scramble();
    queue.stall();
    queue.copy(to, from);
  }

  Buffer from;
  Buffer to;
  Bytes sent;
};

void check_fresh() {
  DIPU_NEED(streams);
  const int32_t device = first_device();
  const Queue queue;
  const Marker never_recorded;
  queue.finish();
  DIPU_MUST(streams->event_finish, device, never_recorded.handle(), 0);
  DIPU_MUST(streams->stream_wait_event, device, queue.handle(), never_recorded.handle());
}

void check_stream_finish() {
  DIPU_NEED(streams);
  LateCopy late;
  Queue queue;
  for (int round = 0; round < kRounds; ++round) {
    late.queue_on(queue);
    queue.finish();
    expect_bytes("streams.stream_finish", "in a queued copy's destination, after DIPU_OK",
                 late.to.read(), late.sent);
  }
}

void check_queued_copies() {
  DIPU_NEED(streams);
  const int32_t device = devices().back();
  const Buffer one(Place::kDevice, kCopyArea, device);
  const Buffer other(Place::kDevice, kCopyArea, device);
  const Queue queue(device);
  const auto copier = [&](DipuCopyKind kind) {
    return [&, kind](void* to, const void* from, size_t bytes) {
      const Reply reply =
          DIPU_ASK(streams->copy_async, device, queue.handle(), kind, to, from, bytes);
      queue.finish();
      return reply.is_ok_or(DIPU_UNSUPPORTED);
    };
  };
  const char* const name = "streams.copy_async";
  try_copies(name, "within the device", other, one, Judged::kAll, copier(DIPU_COPY_WITHIN_DEVICE));
  if (table()->pinned == nullptr) return;
  const Buffer on_cpu(Place::kPinned, kCopyArea);
  try_copies(name, "to the device", one, on_cpu, Judged::kAll, copier(DIPU_COPY_HOST_TO_DEVICE));
  try_copies(name, "to the host", on_cpu, one, Judged::kAll, copier(DIPU_COPY_DEVICE_TO_HOST));
}

// Each hop is of another kind or alignment, since those may take other engines.
void check_order() {
  DIPU_NEED(streams);
  const bool has_pinned = table()->pinned != nullptr;
  constexpr size_t kBytes = kCopyArea - 64;
  LateCopy late;
  const Buffer unaligned(Place::kDevice, kCopyArea);
  const Buffer away(has_pinned ? Place::kPinned : Place::kDevice, kCopyArea);
  const Buffer last(Place::kDevice, kBytes);
  Queue queue;
  const auto hop = [&](DipuCopyKind kind, void* to, const void* from) {
    queue.copy(has_pinned ? kind : DIPU_COPY_WITHIN_DEVICE, to, from, kBytes);
  };
  for (int round = 0; round < kRounds; ++round) {
    late.queue_on(queue);
    hop(DIPU_COPY_WITHIN_DEVICE, unaligned.at(3), late.to.at());
    hop(DIPU_COPY_DEVICE_TO_HOST, away.at(), unaligned.at(3));
    hop(DIPU_COPY_HOST_TO_DEVICE, last.at(), away.at());
    queue.finish();
    expect_bytes("streams.copy_async", "at the end of a chain of queued copies", last.read(),
                 late.sent.substr(0, kBytes));
  }
}

void check_event_finish() {
  DIPU_NEED(streams);
  LateCopy late;
  Queue queue;
  const Marker marker;
  for (int round = 0; round < kRounds; ++round) {
    late.queue_on(queue);
    marker.record(queue);
    marker.finish();
    expect_bytes(round == 0 ? "streams.event_finish" : "streams.event_record",
                 concat("in the destination of a copy before record ", round + 1, " of the event"),
                 late.to.read(), late.sent);
  }
}

// The second record, on an idle stream, must not release the waiter.
void check_wait() {
  DIPU_NEED(streams);
  const int32_t device = first_device();
  LateCopy late;
  const Buffer last(Place::kDevice, kCopyArea);
  Queue producer;
  const Queue consumer;
  const Queue idle;
  const Marker marker;
  for (int round = 0; round < kRounds; ++round) {
    late.queue_on(producer);
    marker.record(producer);
    DIPU_MUST(streams->stream_wait_event, device, consumer.handle(), marker.handle());
    if (round > 0) marker.record(idle);
    consumer.copy(last, late.to);
    consumer.finish();
    expect_bytes("streams.stream_wait_event",
                 round > 0 ? "in what the waiter read, with the event since recorded again"
                           : "in what the waiting stream read",
                 last.read(), late.sent);
    producer.finish();
  }
}

void check_wait_across_devices() {
  DIPU_NEED(streams);
  if (devices().size() < 2) untested("it needs two devices");
  const int32_t device = devices().back();
  LateCopy late;
  Queue producer;
  const Queue consumer(device);
  const Marker marker;
  late.queue_on(producer);
  marker.record(producer);
  const Reply reply =
      DIPU_ASK(streams->stream_wait_event, device, consumer.handle(), marker.handle());
  if (!reply.is_ok_or(DIPU_UNSUPPORTED)) absent(reply.message);
  consumer.finish();
  expect_bytes("streams.stream_wait_event", "in the other device's copy, after the waiter finished",
               late.to.read(), late.sent);
}

// A busy machine can delay any one call, so only blocking every time counts.
void expect_prompt(const char* function, const std::function<bool(const Queue&)>& is_finished) {
  Queue queue;
  for (int round = 0; round < 5; ++round) {
    queue.stall();
    const double start = milliseconds_now();
    if (!is_finished(queue) || milliseconds_now() - start < 1) return;
  }
  wrong(function, "with a timeout of 0, it waited for the queued work");
}

void check_timeouts() {
  DIPU_NEED(streams);
  const int32_t device = first_device();
  const Marker marker;
  expect_prompt("streams.stream_finish", [&](const Queue& queue) {
    return DIPU_ASK(streams->stream_finish, device, queue.handle(), 0).is_ok_or(DIPU_NOT_READY);
  });
  expect_prompt("streams.event_finish", [&](const Queue& queue) {
    marker.record(queue);
    return DIPU_ASK(streams->event_finish, device, marker.handle(), 0).is_ok_or(DIPU_NOT_READY);
  });
}

void check_pending_destroy() {
  DIPU_NEED(streams);
  const int32_t device = first_device();
  LateCopy late;
  const Buffer last(Place::kDevice, kCopyArea);
  Queue producer;
  const Queue consumer;
  late.queue_on(producer);
  {
    const Marker marker;
    marker.record(producer);
    DIPU_MUST(streams->stream_wait_event, device, consumer.handle(), marker.handle());
  }
  consumer.copy(last, late.to);
  consumer.finish();
  expect_bytes("streams.event_destroy", "in what a stream read after waiting for the event",
               last.read(), late.sent);
}

void check_elapsed() {
  DIPU_NEED(streams);
  constexpr int kPause = 30;
  const int32_t device = first_device();
  const Queue queue;
  const Marker start(device, DIPU_EVENT_TIMING);
  const Marker end(device, DIPU_EVENT_TIMING);
  const double began = milliseconds_now();
  start.record(queue);
  start.finish();
  usleep(kPause * 1000);
  end.record(queue);
  end.finish();
  const double longest = milliseconds_now() - began;
  double elapsed = -1;
  DIPU_MUST(streams->event_elapsed, device, start.handle(), end.handle(), &elapsed);
  if (elapsed >= kPause / 2.0 && elapsed <= longest * 2) return;
  wrong("streams.event_elapsed",
        concat("it gave ", elapsed, " for records ", kPause, " to ", longest, " ms apart"));
}

void check_many_streams() {
  DIPU_NEED(streams);
  std::deque<Queue> queues;
  for (int i = 0; i < 65; ++i) queues.emplace_back(first_device(), -(i % 2));
  std::deque<Marker> markers;
  for (size_t i = 0; i < 256; ++i) markers.emplace_back().record(queues[i % queues.size()]);
  for (const Marker& marker : markers) marker.finish();
}

void check_streams_on_threads() {
  DIPU_NEED(streams);
  const int32_t device = first_device();
  const Queue shared;
  on_threads([&](int) {
    const Buffer from(Place::kDevice, kCopyArea);
    const Buffer middle(Place::kDevice, kCopyArea);
    const Buffer to(Place::kDevice, kCopyArea);
    const Queue own;
    for (int round = 0; round < 25; ++round) {
      const Bytes sent = from.scramble();
      const Marker marker;
      shared.copy(middle, from);
      marker.record(shared);
      DIPU_MUST(streams->stream_wait_event, device, own.handle(), marker.handle());
      own.copy(to, middle);
      own.finish();
      expect_bytes("streams.copy_async", "in one thread's own copy", to.read(), sent);
    }
  });
}

constexpr auto kStreamChecks = std::to_array<Check>({
    {"streams.fresh", "streams.stream_create",
     "A new stream is idle, and an event that was never recorded has passed.", check_fresh},
    {"streams.finish", "streams.stream_finish", "DIPU_OK comes only once the queued work has run.",
     check_stream_finish},
    {"streams.copy_async", "streams.copy_async",
     "A queued copy takes any size and alignment, and writes nothing outside its destination.",
     check_queued_copies},
    {"streams.order", "streams.copy_async", "A stream runs its work in order.", check_order},
    {"streams.event_finish", "streams.event_finish",
     "An event passes only after the work before its latest record.", check_event_finish},
    {"streams.wait_event", "streams.stream_wait_event",
     "Later work waits for the record that the event had at the time of the call.", check_wait},
    {"streams.other_device", "streams.stream_wait_event",
     "A wait for another device's event holds the stream, or gives DIPU_UNSUPPORTED.",
     check_wait_across_devices},
    {"streams.timeout", "streams.stream_finish",
     "A wait gives DIPU_NOT_READY by its timeout, so that Ctrl-C can end it.", check_timeouts},
    {"streams.destroy_pending", "streams.event_destroy",
     "An event may be destroyed while it is pending, and waits for it still hold.",
     check_pending_destroy},
    {"streams.elapsed", "streams.event_elapsed", "The time between two events is in milliseconds.",
     check_elapsed},
    {"streams.many", "streams.stream_create",
     "A device has room for the 65 streams, of two priorities, that dipu may create.",
     check_many_streams},
    {"streams.threads", "streams.copy_async", "Several threads may use one stream at once.",
     check_streams_on_threads},
});

}  // namespace

std::span<const Check> stream_checks() { return kStreamChecks; }

}  // namespace dipu::conform
