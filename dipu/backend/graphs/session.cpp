#include "dipu/backend/graphs/session.h"

#include <map>
#include <mutex>
#include <unordered_map>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/device/generator.h"
#include "dipu/core/memory/process_allocators.h"
#include "dipu/core/support/text.h"

namespace dipu::backend {
namespace {

// CUDA's codes and words, which programs look for.
struct CaptureError {
  int32_t code;
  const char* text;
};
constexpr CaptureError kUnsupported{900, "operation not permitted when stream is capturing"};
constexpr CaptureError kInvalidated{901, "operation failed due to a previous error during capture"};
constexpr CaptureError kUnjoined{904, "capturing stream has unjoined work"};
constexpr CaptureError kCapturedEvent{
    907, "operation not permitted on an event last recorded in a capturing stream"};

[[noreturn]] void raise(const CaptureError& error, std::string_view cause) {
  throw c10::AcceleratorError({__func__, __FILE__, __LINE__}, error.code,
                              concat("CUDA error: ", error.text, '\n', cause));
}

// How many calls of each stream come before some point.
using Progress = std::map<const Stream*, size_t>;

struct Capture {
  const Stream* origin = nullptr;
  PoolId pool;
  Recording recording;
  std::map<const Stream*, Progress> streams;
  std::string failure;  // The first.
};

struct CapturedEvent {
  std::weak_ptr<Capture> capture;
  Progress progress;
};

// The allocator takes the lock inside its own, so nothing is allocated or freed under it.
struct Captures {
  std::mutex mutex;
  std::vector<std::shared_ptr<Capture>> active;
  std::unordered_map<const Event*, CapturedEvent> events;
  std::atomic<bool> has_events = false;
};

Captures& all_captures() {
  static auto* const instance = new Captures;
  return *instance;
}

// With the lock held, as are the next two.
std::shared_ptr<Capture> find_capture(const Stream& stream) {
  for (const auto& capture : all_captures().active) {
    if (capture->streams.contains(&stream)) return capture;
  }
  return nullptr;
}

Capture& capture_of(const Stream& stream) {
  Capture* capture = find_capture(stream).get();
  TORCH_CHECK(capture != nullptr, "Another thread ended the capture of this stream.");
  return *capture;
}

[[noreturn]] void fail(Capture& capture, const CaptureError& error, const std::string& cause) {
  if (capture.failure.empty()) capture.failure = concat(error.text, ": ", cause);
  raise(error, cause);
}

GeneratorUse use_of(const at::Generator& generator) {
  return {share_state(generator), {generator.current_seed(), generator.get_offset()}};
}

std::string refusal_of(std::string_view what) {
  return concat(what, " cannot be captured in a CUDA graph. Move it out of the capture.");
}

}  // namespace

void begin_capture(Stream& origin, PoolId pool) {
  const auto capture = std::make_shared<Capture>();
  capture->origin = &origin;
  capture->pool = pool;
  capture->streams[&origin];
  capture->recording.generators.push_back(
      use_of(default_generator(label_of(origin.device()).index())));
  const auto accepts = [known = capture.get()](const Stream& stream) {
    const std::scoped_lock lock(all_captures().mutex);
    return find_capture(stream).get() == known;
  };
  device_cache(origin.device()).begin_diversion({pool, accepts, /*is_capture=*/true});
  const std::scoped_lock lock(all_captures().mutex);
  all_captures().active.push_back(capture);
  detail::has_captures = true;
}

EndedCapture end_capture(const Stream& origin) {
  std::shared_ptr<Capture> capture;
  {
    const std::scoped_lock lock(all_captures().mutex);
    capture = find_capture(origin);
    std::erase(all_captures().active, capture);
    detail::has_captures = !all_captures().active.empty();
  }
  device_cache(origin.device()).end_diversion(capture->pool);
  for (GeneratorUse& use : capture->recording.generators) {
    if (use.words > 0 && use.generator.current_seed() == use.start.seed) {
      use.generator.set_offset(use.start.offset);
    }
  }
  if (!capture->failure.empty()) raise(kInvalidated, concat("That was: ", capture->failure));

  EndedCapture ended{.recording = std::move(capture->recording)};
  for (auto& [stream, progress] : capture->streams) {
    if (capture->streams[&origin][stream] < progress[stream]) {
      raise(kUnjoined,
            "Before the capture ends, its stream must wait for each stream that branched from it.");
    }
    ended.streams.push_back(stream);
  }
  return ended;
}

PoolId pool_of_capture(const Stream& stream) {
  const std::scoped_lock lock(all_captures().mutex);
  return capture_of(stream).pool;
}

void add_call(const Stream& stream, RecordedCall call) {
  const std::scoped_lock lock(all_captures().mutex);
  Capture& capture = capture_of(stream);
  capture.recording.calls.push_back(std::move(call));
  ++capture.streams[&stream][&stream];
}

CapturedDraw capture_draw(const Stream& stream, const at::Generator& generator) {
  const GeneratorUse first_use = use_of(generator);
  const RandomDraw draw = reserve_draw(generator, stream.device());
  const uint64_t end = generator.get_offset();
  const std::scoped_lock lock(all_captures().mutex);
  std::vector<GeneratorUse>& uses = capture_of(stream).recording.generators;
  size_t place = 0;
  while (place < uses.size() && !have_one_state(uses[place].generator, generator)) ++place;
  if (place == uses.size()) uses.push_back(first_use);
  GeneratorUse& use = uses[place];
  if (draw.seed != use.start.seed || draw.offset < use.start.offset) return {.draw = draw};
  use.words = std::max(use.words, end - use.start.offset);
  return {.generator = place, .draw = {.offset = draw.offset - use.start.offset}};
}

void fail_capture(const Stream& stream, const std::string& cause) {
  const std::scoped_lock lock(all_captures().mutex);
  fail(capture_of(stream), kUnsupported, cause);
}

bool GraphRecorder::captures(const Stream& stream) {
  const std::scoped_lock lock(all_captures().mutex);
  return find_capture(stream) != nullptr;
}

void GraphRecorder::refuse(const Stream& stream, std::string_view what) {
  if (is_capturing(stream)) fail_capture(stream, refusal_of(what));
}

void GraphRecorder::refuse(const Device& device, std::string_view what) {
  if (!is_any_capturing()) return;
  const std::scoped_lock lock(all_captures().mutex);
  for (const auto& capture : all_captures().active) {
    if (&capture->origin->device() == &device) fail(*capture, kUnsupported, refusal_of(what));
  }
}

bool GraphRecorder::try_record_event(const Event& event, const Stream& stream) {
  if (!is_capturing(stream)) {
    forget(&event);
    return false;
  }
  const std::scoped_lock lock(all_captures().mutex);
  all_captures().events[&event] = {find_capture(stream), capture_of(stream).streams[&stream]};
  all_captures().has_events = true;
  return true;
}

bool GraphRecorder::try_record_wait(const Event& event, const Stream& stream) {
  if (!is_any_capturing()) return false;
  std::unique_lock lock(all_captures().mutex);
  const auto found = all_captures().events.find(&event);
  const auto capture =
      found != all_captures().events.end() ? found->second.capture.lock() : nullptr;
  const auto own = find_capture(stream);
  if (capture == nullptr) {
    lock.unlock();
    // Replays run on other streams, and must come after that work too.
    if (own != nullptr) event.synchronize();
    return own != nullptr;
  }
  if (&stream.device() != &capture->origin->device() || (own != nullptr && own != capture)) {
    fail(*capture, kUnsupported,
         "A stream of another device, or of another capture, cannot join a CUDA graph.");
  }
  if (stream.id() == 0) {
    fail(*capture, kUnsupported,
         "The default stream cannot join a capture. If this is a backward pass, warm up on a side "
         "stream, and drop the outputs of earlier forward passes.");
  }
  Progress& progress = capture->streams[&stream];
  for (const auto& [other, calls] : found->second.progress) {
    progress[other] = std::max(progress[other], calls);
  }
  return true;
}

void GraphRecorder::require_waitable(const Event& event) {
  if (!is_any_capturing()) return;
  const std::scoped_lock lock(all_captures().mutex);
  const auto found = all_captures().events.find(&event);
  if (found == all_captures().events.end()) return;
  if (const auto capture = found->second.capture.lock()) {
    fail(*capture, kCapturedEvent, refusal_of("Waiting for an event, or querying it,"));
  }
}

void GraphRecorder::require_timed(const Event& event) {
  if (!all_captures().has_events) return;
  const std::scoped_lock lock(all_captures().mutex);
  if (all_captures().events.contains(&event)) {
    raise(kCapturedEvent, "Such an event has no time. Record events around `replay()` instead.");
  }
}

void GraphRecorder::forget(const Event* event) noexcept {
  if (!all_captures().has_events || is_retired()) return;
  const std::scoped_lock lock(all_captures().mutex);
  all_captures().events.erase(event);
  all_captures().has_events = !all_captures().events.empty();
}

}  // namespace dipu::backend
