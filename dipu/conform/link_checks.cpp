// Memory that another device or another process reaches.
#include "dipu/conform/pages.h"
#include "dipu/conform/supervisor.h"

namespace dipu::conform {
namespace {

bool connect(int32_t one, int32_t other) {
  return DIPU_ASK(peers->can_access, one, other).is_ok_or(DIPU_UNSUPPORTED) &&
         DIPU_ASK(peers->can_access, other, one).is_ok_or(DIPU_UNSUPPORTED) &&
         DIPU_ASK(peers->enable, one, other).is_ok_or(DIPU_UNSUPPORTED) &&
         DIPU_ASK(peers->enable, other, one).is_ok_or(DIPU_UNSUPPORTED);
}

// `to` is older than the connection, and the other buffers are newer.
void try_peer_copies(int32_t device, int32_t peer, const Buffer& to) {
  const Buffer from(Place::kDevice, kCopyArea, device);
  const Buffer origin(Place::kDevice, kCopyArea, device);
  Queue queue(device);
  const auto send = [&](void* destination, const void* source, size_t bytes) {
    const bool is_done =
        DIPU_ASK(peers->copy, device, queue.handle(), peer, destination, source, bytes)
            .is_ok_or(DIPU_UNSUPPORTED);
    queue.finish();
    return is_done;
  };
  const std::string pair = concat("between devices ", device, " and ", peer);
  try_copies("peers.copy", pair.c_str(), to, from, Judged::kAll, send);
  if (queue.handle() == nullptr) return;
  const Bytes sent = origin.scramble();
  queue.stall();
  queue.copy(from, origin);
  if (send(to.at(), from.at(), kCopyArea)) {
    expect_bytes("peers.copy", "in a copy queued behind its source's writer", to.read(), sent);
  }
}

void check_peers() {
  DIPU_NEED(peers);
  const std::vector<int32_t>& all = devices();
  if (all.size() < 2) untested("it needs two devices");
  bool has_pair = false;
  for (size_t i = 0; i < all.size(); ++i) {
    for (size_t j = i + 1; j < all.size(); ++j) {
      const Buffer on_one(Place::kDevice, kCopyArea, all[i]);
      const Buffer on_other(Place::kDevice, kCopyArea, all[j]);
      if (!connect(all[i], all[j])) continue;
      has_pair = true;
      tell({"doing", concat("copying between devices ", all[i], " and ", all[j])});
      try_peer_copies(all[i], all[j], on_other);
      try_peer_copies(all[j], all[i], on_one);
    }
  }
  if (!has_pair) absent("no two devices are peers");
}

// Rank 0 owns `address` and has made `handle`. Each rank reads what the other wrote.
void write_in_turns(void* address, size_t bytes, DipuExportHandle handle) {
  const int32_t device = first_device();
  share_from_first_rank(&handle, sizeof(handle));
  if (rank() == 1) DIPU_MUST(memory_export->open, device, &handle, bytes, &address);
  const Buffer memory(address, bytes);
  for (const int writer : {0, 1}) {
    Bytes sent(bytes, static_cast<char>('a' + writer));
    sent.front() = sent.back() = static_cast<char>(writer + 1);
    if (rank() == writer) memory.write(sent);
    wait_for_all_ranks();
    expect_bytes("memory_export.open", concat("after process ", writer, " wrote"), memory.read(),
                 sent);
    wait_for_all_ranks();
  }
  if (rank() == 1) DIPU_MUST(memory_export->close, device, address, bytes);
  wait_for_all_ranks();
}

void check_export() {
  DIPU_NEED(memory_export);
  const int32_t device = first_device();
  for (const size_t bytes : {size_t{100}, (2 * kMiB) + 8}) {
    void* address = nullptr;
    DipuExportHandle handle{};
    if (rank() == 0) DIPU_MUST(memory_export->allocate, device, bytes, &address, &handle);
    write_in_turns(address, bytes, handle);
    if (rank() == 0) DIPU_MUST(memory_export->free, device, address, bytes);
  }
}

void check_shared_pages() {
  DIPU_NEED(memory_export);
  if (table()->memory_export->share_pages == nullptr) absent("the group has no share_pages");
  const size_t bytes = 2 * page_bytes();
  const Range range(2);
  const MappedPage first(range.page(0));
  const MappedPage second(range.page(1));
  DipuExportHandle handle{};
  const Reply reply =
      DIPU_ASK(memory_export->share_pages, first_device(), range.page(0), bytes, &handle);
  if (!reply.is_ok_or(DIPU_UNSUPPORTED)) absent(reply.message);
  write_in_turns(range.page(0), bytes, handle);
}

constexpr auto kLinkChecks = std::to_array<Check>({
    {"peers.copy", "peers.copy",
     "A copy to an enabled peer is in the stream's order, and writes exactly its destination.",
     check_peers},
    {"memory_export.open", "memory_export.open",
     "Another process can open the memory, and each sees the other's writes.", check_export,
     Ranks::kTwo},
    {"memory_export.share_pages", "memory_export.share_pages",
     "Another process can open mapped pages, and each sees the other's writes.", check_shared_pages,
     Ranks::kTwo},
});

}  // namespace

std::span<const Check> link_checks() { return kLinkChecks; }

}  // namespace dipu::conform
