#include "dipu/core/memory/watchers/logs.h"

#include "dipu/core/support/text.h"

namespace dipu {
namespace {

struct Topic {
  int64_t bit = 0;
  const char* verb = "";
};

Topic topic_of(const MemoryEvent& event) {
  using enum MemoryAction;
  switch (event.action) {
    case kSegmentAllocate:
      return {1, "malloc"};
    case kSegmentMap:
      return {1, "map"};
    case kSegmentFree:
      return {2, "release"};
    case kSegmentUnmap:
      return {2, "unmap"};
    case kAllocate:
      return {4, "allocate"};
    case kFreeRequested:
      return {4, "free"};
    case kParked:
      return {8, "park"};
    case kFreeCompleted:
      return {event.was_parked ? 8 : 0, "unpark"};
    default:
      return {};
  }
}

}  // namespace

void DebugLog::observe(const MemoryEvent& event) {
  const Topic topic = topic_of(event);
  if ((mask_ & topic.bit) == 0) return;
  notice(concat(name_, ' ', topic.verb, ' ', event.size, " bytes at 0x", std::hex, event.address));
}

void LiveBlockLog::observe(const MemoryEvent& event) {
  if (event.action == MemoryAction::kFreeRequested) {
    --blocks_;
    bytes_ -= event.size;
  }
  if (event.action != MemoryAction::kAllocate) return;
  ++blocks_;
  bytes_ += event.size;
  if (++allocations_ % interval_ == 0) {
    notice(concat(name_, " has ", blocks_, " live blocks of ", format_bytes(bytes_), " after ",
                  allocations_, " allocations."));
  }
  if (blocks_ > most_blocks_ && !std::exchange(has_warned_, true)) {
    notice(concat(name_, " has more than ", most_blocks_,
                  " live blocks (DIPU_MEM_CHECK_MAX_BLOCK). The program may be leaking tensors."));
  }
}

}  // namespace dipu
