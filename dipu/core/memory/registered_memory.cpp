#include "dipu/core/memory/registered_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>
#include <optional>

#include "dipu/core/memory/process_allocators.h"
#include "dipu/core/runtime/process.h"
#include "dipu/core/support/error.h"

namespace dipu {
namespace {

struct RegisteredRange {
  size_t bytes;
  Registration state;  // kNone while the vendor is pinning or unpinning it.
};

struct Registry {
  std::mutex mutex;
  std::map<const char*, RegisteredRange> ranges;
};

// Spares the lock in programs that register nothing.
std::atomic<bool> has_registered = false;

Registry& registry() {
  static auto* const only = new Registry;
  return *only;
}

bool is_programs_own(char* start, size_t bytes) {
  const auto number = reinterpret_cast<uintptr_t>(start);
  const size_t into_page = number % static_cast<size_t>(sysconf(_SC_PAGESIZE));
  // With this flag, msync does nothing but refuse addresses that are not mapped.
  if (start == nullptr || bytes == 0 || bytes > UINTPTR_MAX - number ||
      msync(start - into_page, into_page + bytes, MS_ASYNC) != 0) {
    return false;
  }
  return std::ranges::none_of(existing_caches(), [&](CachingAllocator* cache) {
    return cache->holds(start) || cache->holds(start + bytes - 1);
  });
}

bool claim_range(const char* start, size_t bytes) {
  const std::scoped_lock lock(registry().mutex);
  auto& ranges = registry().ranges;
  const auto after = ranges.lower_bound(start + bytes);
  if (after != ranges.begin()) {
    const auto& [other, range] = *std::prev(after);
    if (other + range.bytes > start) return false;
  }
  ranges.emplace(start, RegisteredRange{bytes, Registration::kNone});
  has_registered = true;
  return true;
}

// With none, the range is forgotten.
void settle_range(const char* start, std::optional<Registration> state) {
  const std::scoped_lock lock(registry().mutex);
  if (state) {
    registry().ranges.at(start).state = *state;
  } else {
    registry().ranges.erase(start);
  }
}

}  // namespace

RegisterResult register_memory(void* address, size_t bytes) {
  device(current_device_index());  // Starts the driver, and refuses a forked child.
  char* const start = static_cast<char*>(address);
  if (!is_programs_own(start, bytes)) return RegisterResult::kInvalidValue;
  if (!claim_range(start, bytes)) return RegisterResult::kAlreadyRegistered;
  const DipuPinnedGroup* group = vendor()->pinned;
  try {
    const bool is_pinned = group != nullptr && group->pin != nullptr &&
                           vendor().call_if_supported("pin memory", group->pin, address, bytes);
    settle_range(start, is_pinned ? Registration::kPinned : Registration::kInNameOnly);
    return RegisterResult::kDone;
  } catch (const DeviceError& error) {
    settle_range(start, std::nullopt);
    if (error.status() == DIPU_DEVICE_LOST) throw;
    return error.status() == DIPU_OUT_OF_MEMORY ? RegisterResult::kNoMemory
                                                : RegisterResult::kInvalidValue;
  }
}

RegisterResult unregister_memory(void* address) {
  // Finalizers call this at exit, and in forked children.
  if (is_retired()) return RegisterResult::kDone;
  if (address == nullptr) return RegisterResult::kInvalidValue;
  const char* const start = static_cast<char*>(address);
  RegisteredRange range{};
  {
    const std::scoped_lock lock(registry().mutex);
    const auto found = registry().ranges.find(start);
    if (found == registry().ranges.end() || found->second.state == Registration::kNone) {
      return RegisterResult::kNotRegistered;
    }
    range = std::exchange(found->second, {found->second.bytes, Registration::kNone});
  }
  try {
    if (range.state == Registration::kPinned) {
      for (int index = 0; index < device_count(); ++index) {
        if (is_device_in_use(index)) device(index).synchronize();
      }
      vendor().call("unpin memory", vendor()->pinned->unpin, address, range.bytes);
    }
  } catch (...) {
    settle_range(start, range.state);
    throw;
  }
  settle_range(start, std::nullopt);
  return RegisterResult::kDone;
}

Registration registration_of(const void* address, size_t bytes) {
  if (!has_registered.load(std::memory_order_relaxed) || is_retired()) return Registration::kNone;
  const char* const first = static_cast<const char*>(address);
  const std::scoped_lock lock(registry().mutex);
  const auto after = registry().ranges.upper_bound(first);
  if (after == registry().ranges.begin()) return Registration::kNone;
  const auto& [start, range] = *std::prev(after);
  return first + bytes <= start + range.bytes ? range.state : Registration::kNone;
}

}  // namespace dipu
