#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace dipu {

// What an allocator's choices depend on in a device. A trace records it, and a replay imitates it.
struct TracedDevice {
  enum class Paging : uint8_t { kByDefault, kOnRequest, kNever };
  // As a trace spells them.
  static constexpr std::array<std::string_view, 3> kPagingNames = {"pages", "segments",
                                                                   "only-segments"};
  static constexpr std::string_view kFreesWaitName = "frees-wait";

  uint64_t bytes = 0;  // 0: unknown.
  Paging paging = Paging::kByDefault;
  bool frees_wait = false;  // See AllocatorConfig.

  [[nodiscard]] std::string_view paging_name() const {
    return kPagingNames[static_cast<size_t>(paging)];
  }
};

}  // namespace dipu
