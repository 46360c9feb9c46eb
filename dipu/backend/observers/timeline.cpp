#include "dipu/backend/observers/timeline.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "dipu/backend/base/registrar.h"
#include "dipu/backend/memory/allocator_bridge.h"
#include "dipu/core/runtime/transfer.h"
#include "dipu/core/runtime/wait_purpose.h"
#include "dipu/core/support/text.h"

namespace dipu::backend {
namespace {

// Drivers have only so many events, and asking after each launch would slow it.
constexpr size_t kPendingPerPoll = 64;

thread_local bool is_in_a_launch = false;

// CUDA's names, which tools for traces look for.
std::string name_of_copy(const Operand& to, const Operand& from) {
  const auto memory_of = [](const Operand& side) {
    return is_pinned(side.storage) ? "Pinned" : "Pageable";
  };
  if (from.device.is_cpu()) return concat("Memcpy HtoD (", memory_of(from), " -> Device)");
  if (to.device.is_cpu()) return concat("Memcpy DtoH (Device -> ", memory_of(to), ')');
  return concat("Memcpy ", to.device == from.device ? "DtoD" : "PtoP", " (Device -> Device)");
}

DeviceSpan span_of(const Launch& launch) {
  DeviceSpan span{.kind = launch.kind, .stream = launch.stream};
  if (launch.kind == LaunchKind::kCopy) {
    const Operand& to = launch.operands[0];
    span.name = name_of_copy(to, launch.operands[1]);
    span.bytes = c10::multiply_integers(to.sizes) * c10::elementSize(to.dtype);
  } else if (launch.op.operator_name().name == "aten::_local_scalar_dense") {
    span.kind = LaunchKind::kCopy;
    span.name = "Memcpy DtoH (Device -> Pageable)";
    span.bytes = c10::elementSize(launch.operands[0].dtype);
  } else {
    span.name = (launch.kind == LaunchKind::kKernel ? std::string(vendor()->name) + " kernel: "
                                                    : "CPU fallback: ") +
                bare_name_of(launch.op);
  }
  return span;
}

int64_t nanoseconds_between(const Event& first, const Event& last) {
  return std::llround(first.milliseconds_until(last) * 1e6);
}

}  // namespace

int64_t nanoseconds_since_epoch() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

Event Timeline::record_on(const Stream& stream) {
  const std::scoped_lock lock(mutex_);
  Clock& clock = clocks_[&stream.device()];
  if (!clock.zero) clock.zero.emplace(stream.device(), /*is_timed=*/true).record(stream);
  if (clock.spare.empty()) clock.spare.emplace_back(stream.device(), /*is_timed=*/true);
  Event event = std::move(clock.spare.back());
  clock.spare.pop_back();
  event.record(stream);
  return event;
}

void Timeline::around(const Launch& launch, c10::function_ref<void()> run) {
  if (is_in_a_launch) return run();
  struct Outermost {
    Outermost() { is_in_a_launch = true; }
    ~Outermost() { is_in_a_launch = false; }
  } const outermost;

  DeviceSpan span = span_of(launch);
  span.correlation = correlate_();
  span.launched = nanoseconds_since_epoch();
  const uint64_t moved_before = bytes_moved_by_this_thread();
  Event before = record_on(*launch.stream);
  run();
  if (launch.is_declined) return;
  Event after = record_on(*launch.stream);
  if (span.kind == LaunchKind::kFallback) span.bytes = bytes_moved_by_this_thread() - moved_before;

  const std::scoped_lock lock(mutex_);
  std::deque<Pending>& queue = pending_[launch.stream];
  queue.push_back({std::move(span), std::move(before), std::move(after)});
  if (queue.size() % kPendingPerPoll == 0) collect(queue);
}

// With the lock held.
void Timeline::collect(std::deque<Pending>& queue) {
  const WaitPurpose orders_nothing(vendor(), DIPU_WAIT_FOR_STAGING);
  while (!queue.empty()) {
    auto& [span, before, after] = queue.front();
    Clock& clock = clocks_[&span.stream->device()];
    const Event& zero = *clock.zero;  // NOLINT(bugprone-unchecked-optional-access): it came first.
    if (!after.has_passed() || !zero.has_passed()) return;
    span.start = nanoseconds_between(zero, before);
    span.end = span.start + nanoseconds_between(before, after);
    spans_.push_back(std::move(span));
    clock.spare.push_back(std::move(before));
    clock.spare.push_back(std::move(after));
    queue.pop_front();
  }
}

std::vector<DeviceSpan> Timeline::finish() {
  std::vector<const Stream*> streams;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [stream, queue] : pending_) streams.push_back(stream);
  }
  const WaitPurpose orders_nothing(vendor(), DIPU_WAIT_FOR_STAGING);
  for (const Stream* stream : streams) stream->synchronize();

  const std::scoped_lock lock(mutex_);
  for (auto& [stream, queue] : pending_) collect(queue);
  // A device's zero is the earliest time at which none of its work starts before it was launched.
  std::map<const Device*, int64_t> zeros;
  for (const DeviceSpan& span : spans_) {
    int64_t& zero = zeros[&span.stream->device()];
    zero = std::max(zero, span.launched - span.start);
  }
  // Rounding must not make a stream's spans overlap, which viewers cannot draw.
  std::ranges::sort(spans_, {},
                    [](const DeviceSpan& span) { return std::pair(span.start, span.launched); });
  std::map<const Stream*, int64_t> busy_until;
  for (DeviceSpan& span : spans_) {
    const int64_t zero = zeros[&span.stream->device()];
    span.start = std::max(span.start + zero, busy_until[span.stream]);
    span.end = busy_until[span.stream] = std::max(span.end + zero, span.start);
  }
  return std::exchange(spans_, {});
}

}  // namespace dipu::backend
