#pragma once

#include <map>
#include <mutex>

#include "dipu/core/runtime/device.h"
#include "dipu/core/runtime/staging_pool.h"
#include "dipu/core/settings/settings.h"

namespace dipu {

// Copies between two of a vendor's devices: directly where they are peers, else staged.
// Thread-safe.
class PeerPaths {
 public:
  PeerPaths(const Vendor& vendor, const Settings& settings);

  // Whether copies between the two need no stop in CPU memory. It enables nothing.
  [[nodiscard]] bool are_peers(const Device& one, const Device& other);

  // As on CUDA, the copy comes after the work that both streams hold, and before the later work of
  // both. It is queued if the vendor has streams, and pinned memory or a direct path.
  void copy(const Stream& to, void* destination, const Stream& from, const void* source,
            size_t bytes);

 private:
  enum class State : uint8_t { kUnknown, kRefused, kPossible, kEnabled };

  // From one device to another.
  struct Link {
    State state = State::kUnknown;
    std::string refusal;  // The vendor's words, until the user has been told.
  };

  // These three need the lock.
  Link& link(const Device& from, const Device& to) {
    return links_[{from.ordinal(), to.ordinal()}];
  }
  bool advance(const Device& from, const Device& to, State goal);
  bool advance_both(const Device& one, const Device& other, State goal);

  bool open(const Device& from, const Device& to);
  bool copy_directly(const Stream& to, void* destination, const Stream& from, const void* source,
                     size_t bytes);
  void copy_staged(const Stream& to, char* destination, const Stream& from, const char* source,
                   size_t bytes);

  const Vendor* vendor_;
  bool is_staging_forced_;
  StagingPool staging_;
  std::mutex mutex_;
  std::map<std::pair<int, int>, Link> links_;
};

// The process's own.
PeerPaths& peer_paths();

}  // namespace dipu
