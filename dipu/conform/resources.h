// A vendor's memory, streams and events, each given back at the end of its scope.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "dipu/conform/check.h"

namespace dipu::conform {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = kKiB * kKiB;

using Bytes = std::string;

// Bytes that differ from those of any other call.
Bytes noise(size_t count);
// Blames `function` for the first byte that differs. `what` says which bytes these are.
void expect_bytes(const char* function, const std::string& what, const Bytes& actual,
                  const Bytes& expected);

enum class Place : uint8_t { kDevice, kPinned, kCpu };

class Buffer {
 public:
  Buffer(Place place, size_t bytes, int32_t device = first_device());
  // Device memory that is someone else's to free.
  Buffer(void* address, size_t bytes, int32_t device = first_device());
  ~Buffer();
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  [[nodiscard]] char* at(size_t offset = 0) const { return static_cast<char*>(address_) + offset; }
  [[nodiscard]] size_t size() const { return bytes_; }

  // These use the blocking copy. `scramble` writes noise all over, and returns it.
  void write(const Bytes& bytes, size_t offset = 0) const;
  Bytes scramble() const;  // NOLINT(modernize-use-nodiscard)
  [[nodiscard]] Bytes read() const;

 private:
  Place place_;
  int32_t device_;
  size_t bytes_;
  void* address_ = nullptr;
  bool is_owned_ = true;
};

// Without the streams group its handle is NULL, and it is always finished.
class Queue {
 public:
  explicit Queue(int32_t device = first_device(), int32_t priority = 0);
  ~Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  [[nodiscard]] DipuStream handle() const { return handle_; }
  void finish() const;
  // Like dipu, these wait and then use the blocking copy if the vendor declines to queue one.
  void copy(DipuCopyKind kind, void* to, const void* from, size_t bytes) const;
  void copy(const Buffer& to, const Buffer& from) const;
  // Queues some milliseconds of work, so that what comes next is still pending when it is probed.
  void stall();

 private:
  int32_t device_;
  DipuStream handle_ = nullptr;
  std::optional<Buffer> ballast_from_;
  std::optional<Buffer> ballast_to_;
};

class Marker {
 public:
  explicit Marker(int32_t device = first_device(), uint32_t flags = 0);
  ~Marker();
  Marker(const Marker&) = delete;
  Marker& operator=(const Marker&) = delete;

  [[nodiscard]] DipuEvent handle() const { return handle_; }
  void record(const Queue& queue) const;
  void finish() const;

 private:
  int32_t device_;
  DipuEvent handle_ = nullptr;
};

// Which of a destination's bytes are compared: those that a copy names, the rest, or all.
enum class Judged : uint8_t { kInside, kOutside, kAll };

inline constexpr size_t kCopyArea = 16 * kKiB;

// Tries odd sizes and alignments between two buffers of kCopyArea. `copy` returns once the bytes
// should have arrived, and returns false if it declined.
void try_copies(const char* function, const char* kind, const Buffer& to, const Buffer& from,
                Judged judged, const std::function<bool(void*, const void*, size_t)>& copy);

// Fails if `cycle(bytes)`, which takes that much memory and gives it back, leaks. It never holds
// more than a quarter of what is free.
void expect_no_leak(const char* function, size_t unit, const std::function<bool(size_t)>& cycle);

}  // namespace dipu::conform
