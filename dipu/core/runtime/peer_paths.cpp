#include "dipu/core/runtime/peer_paths.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "dipu/core/runtime/transfer.h"
#include "dipu/core/support/text.h"

namespace dipu {
namespace {

bool is_staging_forced(const Vendor& vendor, const Settings& settings) {
  if (settings.is_on("DIPU_FORCE_FALLBACK_P2P_COPY")) return true;
  if (vendor->peers == nullptr || vendor->peers->off_switch == nullptr) return false;
  const Settings::Row* own_switch = settings.find(vendor->peers->off_switch);
  return own_switch != nullptr && own_switch->value.number != 0;
}

void relay_blocking(const Stream& to, void* destination, const Stream& from, const void* source,
                    size_t bytes) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a buffer that is not zeroed first.
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(bytes);
  copy_blocking(from, DIPU_COPY_DEVICE_TO_HOST, buffer.get(), source, bytes);
  to.wait(from);  // A race check does not count the CPU's wait above.
  copy_blocking(to, DIPU_COPY_HOST_TO_DEVICE, destination, buffer.get(), bytes);
}

}  // namespace

PeerPaths::PeerPaths(const Vendor& vendor, const Settings& settings)
    : vendor_(&vendor), is_staging_forced_(is_staging_forced(vendor, settings)), staging_(vendor) {}

bool PeerPaths::advance(const Device& from, const Device& to, State goal) {
  Link& known = link(from, to);
  if (known.state == State::kRefused || known.state >= goal) return known.state >= goal;
  const DipuPeerGroup& group = *(*vendor_)->peers;
  const bool is_probe = goal == State::kPossible;
  DipuError error{};
  const DipuStatus status =
      (is_probe ? group.can_access : group.enable)(from.ordinal(), to.ordinal(), &error);
  if (status == DIPU_UNSUPPORTED) {
    known = {State::kRefused, message_of(error)};
    return false;
  }
  if (status != DIPU_OK) {
    vendor_->fail(is_probe ? "ask about peer access" : "enable peer access", status, error);
  }
  known.state = goal;
  return true;
}

bool PeerPaths::advance_both(const Device& one, const Device& other, State goal) {
  return link(other, one).state != State::kRefused && advance(one, other, goal) &&
         advance(other, one, goal);
}

bool PeerPaths::are_peers(const Device& one, const Device& other) {
  if (is_staging_forced_ || &one == &other) return false;
  if ((*vendor_)->peers == nullptr) return one.is_host_addressable() && other.is_host_addressable();
  const std::scoped_lock lock(mutex_);
  return advance_both(one, other, State::kPossible);
}

bool PeerPaths::open(const Device& from, const Device& to) {
  const std::scoped_lock lock(mutex_);
  if (advance_both(from, to, State::kPossible) && advance_both(from, to, State::kEnabled)) {
    return true;
  }
  const std::string refusal =
      std::exchange(link(from, to).refusal, "") + std::exchange(link(to, from).refusal, "");
  if (!refusal.empty()) {
    notice(concat("devices ", from.index(), " and ", to.index(), " have no peer access (", refusal,
                  "), so copies between them go through host memory."));
  }
  return false;
}

bool PeerPaths::copy_directly(const Stream& to, void* destination, const Stream& from,
                              const void* source, size_t bytes) {
  if (is_staging_forced_) return false;
  const DipuPeerGroup* group = (*vendor_)->peers;
  if (group == nullptr) {
    if (!from.device().is_host_addressable()) return false;
    from.synchronize();
    copy_blocking(to, DIPU_COPY_HOST_TO_DEVICE, destination, source, bytes);
    return true;
  }
  if (!open(from.device(), to.device()) ||
      !vendor_->call_if_supported("copy to another device", group->copy, from.device().ordinal(),
                                  from.native(), to.device().ordinal(), destination, source,
                                  bytes)) {
    return false;
  }
  count_moved_bytes(bytes);
  to.wait(from);
  return true;
}

// Each stream works through its own half, so one chunk is read while the last is written.
void PeerPaths::copy_staged(const Stream& to, char* destination, const Stream& from,
                            const char* source, size_t bytes) {
  const bool can_queue = (*vendor_)->streams != nullptr && (*vendor_)->pinned != nullptr;
  for (size_t done = 0; done < bytes; done += StagingPool::kChunkBytes) {
    const size_t piece = std::min(bytes - done, StagingPool::kChunkBytes);
    if (!can_queue || !staging_.relay(to, destination + done, from, source + done, piece)) {
      relay_blocking(to, destination + done, from, source + done, piece);
    }
  }
  from.wait(to);
}

void PeerPaths::copy(const Stream& to, void* destination, const Stream& from, const void* source,
                     size_t bytes) {
  if (bytes == 0) return;
  from.wait(to);
  if (copy_directly(to, destination, from, source, bytes)) return;
  copy_staged(to, static_cast<char*>(destination), from, static_cast<const char*>(source), bytes);
}

PeerPaths& peer_paths() {
  static auto* const paths = new PeerPaths(vendor(), settings());
  return *paths;
}

}  // namespace dipu
