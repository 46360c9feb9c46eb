#include "dipu/conform/resources.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "dipu/conform/supervisor.h"

namespace dipu::conform {
namespace {

constexpr uint64_t kPollNs = 50'000'000;

void poll(const char* function, const std::function<Reply()>& ask_once) {
  const InFunction mark(function);  // One that is never ready hangs between its calls too.
  while (!ask_once().is_ok_or(DIPU_NOT_READY)) usleep(50);
}

}  // namespace

Bytes noise(size_t count) {
  static std::atomic<uint64_t> calls = 0;
  uint64_t state = ++calls * 0x9E3779B97F4A7C15;
  Bytes bytes(count + sizeof(state), '\0');
  char* const end = bytes.data() + count;
  for (char* word = bytes.data(); word < end; word += sizeof(state)) {
    state = (state ^ (state >> 29)) * 0xBF58476D1CE4E5B9 + 1;
    std::memcpy(word, &state, sizeof(state));
  }
  bytes.resize(count);
  return bytes;
}

void expect_bytes(const char* function, const std::string& what, const Bytes& actual,
                  const Bytes& expected) {
  if (actual == expected) return;
  const auto [got, wanted] = std::ranges::mismatch(actual, expected);
  wrong(function, concat(what, ", byte ", got - actual.begin(), " of ", actual.size(), " is ",
                         *got & 0xFF, ", not ", *wanted & 0xFF));
}

Buffer::Buffer(Place place, size_t bytes, int32_t device)
    : place_(place), device_(device), bytes_(bytes) {
  if (place == Place::kDevice) DIPU_MUST(allocate, device, bytes, &address_);
  if (place == Place::kPinned) DIPU_MUST(pinned->allocate, bytes, &address_);
  if (place == Place::kCpu) address_ = new char[bytes];
  if (address_ == nullptr) {
    wrong(place == Place::kDevice ? "allocate" : "pinned.allocate", "it gave the address NULL");
  }
}

Buffer::Buffer(void* address, size_t bytes, int32_t device)
    : place_(Place::kDevice), device_(device), bytes_(bytes), address_(address), is_owned_(false) {}

Buffer::~Buffer() {
  if (place_ == Place::kDevice && is_owned_) DIPU_MUST(free, device_, address_, bytes_);
  if (place_ == Place::kPinned) DIPU_MUST(pinned->free, address_, bytes_);
  if (place_ == Place::kCpu) delete[] at();
}

void Buffer::write(const Bytes& bytes, size_t offset) const {
  if (place_ == Place::kDevice) {
    DIPU_MUST(copy, device_, DIPU_COPY_HOST_TO_DEVICE, at(offset), bytes.data(), bytes.size());
  } else {
    bytes.copy(at(offset), bytes.size());
  }
}

Bytes Buffer::scramble() const {
  Bytes bytes = noise(bytes_);
  write(bytes);
  return bytes;
}

Bytes Buffer::read() const {
  if (place_ != Place::kDevice) return {at(), bytes_};
  Bytes bytes(bytes_, '\0');
  DIPU_MUST(copy, device_, DIPU_COPY_DEVICE_TO_HOST, bytes.data(), at(), bytes_);
  return bytes;
}

Queue::Queue(int32_t device, int32_t priority) : device_(device) {
  if (table()->streams != nullptr) DIPU_MUST(streams->stream_create, device, priority, &handle_);
}

Queue::~Queue() {
  finish();
  if (table()->streams != nullptr) DIPU_MUST(streams->stream_destroy, device_, handle_);
}

void Queue::finish() const {
  if (table()->streams == nullptr) return;
  poll("streams.stream_finish",
       [&] { return DIPU_ASK(streams->stream_finish, device_, handle_, kPollNs); });
}

void Queue::copy(DipuCopyKind kind, void* to, const void* from, size_t bytes) const {
  const Reply reply = DIPU_ASK(streams->copy_async, device_, handle_, kind, to, from, bytes);
  if (reply.is_ok_or(DIPU_UNSUPPORTED)) return;
  finish();
  DIPU_MUST(copy, device_, kind, to, from, bytes);
}

void Queue::copy(const Buffer& to, const Buffer& from) const {
  copy(DIPU_COPY_WITHIN_DEVICE, to.at(), from.at(), from.size());
}

// The link to the CPU is the slowest thing that the contract can reach.
void Queue::stall() {
  constexpr size_t kBallast = 4 * kMiB;
  const bool uses_link = table()->pinned != nullptr;
  if (!ballast_to_ || !ballast_from_) {
    ballast_from_.emplace(uses_link ? Place::kPinned : Place::kDevice, kBallast, device_);
    ballast_to_.emplace(Place::kDevice, kBallast, device_);
  }
  char* const to = ballast_to_->at();
  const char* const from = ballast_from_->at();
  for (int i = 0; i < 16; ++i) {
    copy(uses_link ? DIPU_COPY_HOST_TO_DEVICE : DIPU_COPY_WITHIN_DEVICE, to, from, kBallast);
  }
}

Marker::Marker(int32_t device, uint32_t flags) : device_(device) {
  DIPU_MUST(streams->event_create, device, flags, &handle_);
}

Marker::~Marker() { DIPU_MUST(streams->event_destroy, device_, handle_); }

void Marker::record(const Queue& queue) const {
  DIPU_MUST(streams->event_record, device_, handle_, queue.handle());
}

void Marker::finish() const {
  poll("streams.event_finish",
       [&] { return DIPU_ASK(streams->event_finish, device_, handle_, kPollNs); });
}

void try_copies(const char* function, const char* kind, const Buffer& to, const Buffer& from,
                Judged judged, const std::function<bool(void*, const void*, size_t)>& copy) {
  const Bytes source = from.scramble();
  for (const size_t bytes : {4096, 64, 1, 3, 31, 255, 4099, 8191}) {
    for (const auto& [to_offset, from_offset] :
         {std::pair{512, 512}, {513, 512}, {512, 515}, {519, 545}, {544, 544}}) {
      Bytes expected = to.scramble();
      const bool is_done = copy(to.at(to_offset), from.at(from_offset), bytes);
      const Bytes actual = to.read();
      if (judged == Judged::kInside) expected = actual;
      if (is_done && judged == Judged::kOutside) {
        expected.replace(to_offset, bytes, actual, to_offset, bytes);
      } else if (is_done) {
        expected.replace(to_offset, bytes, source, from_offset, bytes);
      }
      expect_bytes(function,
                   concat(is_done ? "after copying " : "after declining to copy ", bytes, " bytes ",
                          kind, " from offset ", from_offset, " to offset ", to_offset),
                   actual, expected);
    }
  }
  expect_bytes(function, concat("in the source of copies ", kind), from.read(), source);
}

void expect_no_leak(const char* function, size_t unit, const std::function<bool(size_t)>& cycle) {
  const DipuDeviceInfo before = info_of(first_device());
  const bool is_free_known = before.free_memory != DIPU_UNKNOWN_BYTES;
  const size_t room = std::min(before.free_memory, before.total_memory);
  const size_t bytes = std::max(std::min(room / 4, 256 * kMiB) / unit, size_t{1}) * unit;
  const size_t cycles = is_free_known ? 16 : std::min<size_t>((room / bytes) + 1, 4096);
  for (size_t done = 0; done < cycles; ++done) {
    if (cycle(bytes)) continue;
    wrong(function, concat("after taking and giving back ", format_bytes(bytes), " ", done,
                           " times, the device is out of memory"));
  }
  // Other programs may use the device too, so only a loss of nearly all of it counts.
  const uint64_t after = info_of(first_device()).free_memory;
  if (is_free_known && after + (bytes * (cycles - 2)) < before.free_memory) {
    wrong(function, concat("after taking and giving back ", format_bytes(bytes), " ", cycles,
                           " times, free_memory has fallen from ", format_bytes(before.free_memory),
                           " to ", format_bytes(after)));
  }
}

}  // namespace dipu::conform
