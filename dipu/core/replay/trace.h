// Allocation traces: lines of `a ID BYTES` and `f ID`, and comments that start with '#'.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace dipu {

// Starts the first line of a trace that dipu records. Traces without it are version 1.
inline constexpr std::string_view kTraceSignature = "# dipu trace version ";
inline constexpr int kTraceVersion = 1;

struct Trace {
  // Ids have become positions in a small table, so that a replay needs no hashing.
  struct Call {
    uint64_t bytes;  // 0 frees the slot.
    size_t slot;
  };

  std::vector<Call> calls;
  size_t slots = 0;
  uint64_t peak_requested_bytes = 0;
};

// Throws std::invalid_argument, with a message that starts with the number of the line at fault.
Trace parse_trace(std::string_view text);

}  // namespace dipu
