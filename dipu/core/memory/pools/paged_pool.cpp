#include "dipu/core/memory/pools/paged_pool.h"

#include <algorithm>

namespace dipu {
namespace {

constexpr size_t kSmallestPage = 2 * kMiB;
constexpr size_t kLargestPage = 20 * kMiB;
constexpr size_t kPagesPerDevice = 4096;

// Large pages take fewer calls to the vendor, but a page that is partly in use cannot move. Scaling
// them with the device keeps that waste to the same small share of any device.
size_t choose_page_bytes(const MemorySource& source, bool is_large) {
  const size_t share = round_up(source.capacity() / kPagesPerDevice, kSmallestPage);
  const size_t wanted = is_large ? std::clamp(share, kSmallestPage, kLargestPage) : kSmallestPage;
  return round_up(wanted, source.granularity());
}

bool is_hole(const Chunk* chunk) { return chunk->state == ChunkState::kUnmapped; }

}  // namespace

PagedPool::PagedPool(const PoolKey& key, const PoolParts& parts)
    : FitPool(key, parts, FreeBins::Order::kBestFit),
      page_bytes_(choose_page_bytes(source(), key.is_large)) {}

Chunk* PagedPool::take(size_t size) {
  Chunk* found = bins().find(size);
  if (found == nullptr) return nullptr;
  return found->size == size ? claim(found) : claim_front(found, size);
}

Chunk* PagedPool::take_at(Chunk* free, char* address, size_t size) {
  Chunk* head = address > free->begin() ? claim_front(free, address - free->begin()) : nullptr;
  Chunk* taken = size < free->size ? claim_front(free, size) : claim(free);
  if (head != nullptr) merge(head);
  return taken;
}

void PagedPool::put(Chunk* chunk) { merge(chunk); }

PagedPool::Site PagedPool::site_from(Chunk* first, size_t size) const {
  size_t unmapped_bytes = 0;
  for (const Chunk* chunk = first; is_free(chunk) || is_hole(chunk); chunk = chunk->above) {
    if (is_hole(chunk)) unmapped_bytes += std::min(chunk->size, round_up(size, page_bytes_));
    if (chunk->size >= size) return {first, unmapped_bytes};
    size -= chunk->size;
  }
  return {};
}

PagedPool::Site PagedPool::cheapest_site(size_t size) const {
  Site cheapest;
  for (const auto& [end, hole] : holes_) {
    const Site site = site_from(is_free(hole->below) ? hole->below : hole, size);
    if (site.unmapped_bytes < cheapest.unmapped_bytes) cheapest = site;
  }
  return cheapest;
}

Chunk* PagedPool::grow(size_t size) {
  const Site site = cheapest_site(size);
  const size_t bytes = site.first != nullptr ? site.unmapped_bytes : round_up(size, page_bytes_);
  if (!source().gather_pages(*this, bytes, page_bytes_)) return nullptr;

  Chunk* free = site.first;
  if (free == nullptr) {
    free = source().reserve_range(*this, size, page_bytes_);
    if (free == nullptr) return nullptr;
    add_hole(free);
  }
  if (is_hole(free)) free = fill(free, size);
  while (free->size < size) free = fill(free->above, size - free->size);
  return free->size == size ? claim(free) : claim_front(free, size);
}

// Maps the start of a hole, up to `bytes`, and returns the free chunk of which that is now part.
Chunk* PagedPool::fill(Chunk* hole, size_t bytes) {
  bytes = round_up(bytes, page_bytes_);
  Chunk* pages = hole;
  if (bytes < hole->size) {
    pages = store().insert(this, hole, hole->address, bytes, ChunkState::kUnmapped);
    hole->address = pages->end();
    hole->size -= bytes;
  }
  try {
    source().map(*pages);
  } catch (...) {
    if (pages != hole) absorb_into_above(pages);
    if (hole->fills_segment()) {  // No page would ever be released in it, to free the range.
      remove_hole(hole);
      source().release_segment(hole);
    }
    throw;
  }
  if (pages == hole) remove_hole(hole);
  return merge(pages);
}

size_t PagedPool::shed(size_t bytes, std::vector<Chunk*>& chunks) {
  struct Run {
    Chunk* within;
    char* begin;
    size_t size;
  };
  // Small gaps go first, because the request that needs the pages is likely to extend a large one.
  std::vector<Run> runs;
  size_t found = 0;
  bins().visit_from(page_bytes_, [&](Chunk* free) {
    char* const base = source().segment_at(free->address)->begin();
    char* const begin = base + round_up(free->begin() - base, page_bytes_);
    char* const end = base + round_down(free->end() - base, page_bytes_);
    if (begin >= end) return true;
    const size_t size = round_up(std::min<size_t>(end - begin, bytes - found), page_bytes_);
    runs.push_back({free, end - size, size});
    found += size;
    return found < bytes;
  });

  for (const auto& [free, begin, size] : runs) {
    chunks.emplace_back(take_at(free, begin, size))->state = ChunkState::kRetiring;
  }
  return found;
}

void PagedPool::release(Chunk* chunk) {
  source().unmap(*chunk);
  chunk->state = ChunkState::kUnmapped;
  if (is_hole(chunk->below)) {
    remove_hole(chunk->below);
    absorb_into_above(chunk->below);
  }
  if (Chunk* above = chunk->above; is_hole(above)) {
    remove_hole(above);
    absorb_into_above(chunk);
    chunk = above;
  }
  if (chunk->fills_segment()) {
    source().release_segment(chunk);
  } else {
    add_hole(chunk);
  }
}

void PagedPool::add_hole(Chunk* chunk) {
  holes_.emplace(chunk->end(), chunk);
  if (chunk->above->state == ChunkState::kEdge) set_frontier(chunk);
}

void PagedPool::remove_hole(Chunk* hole) {
  holes_.erase(hole->end());
  if (hole == frontier()) set_frontier(nullptr);
}

}  // namespace dipu
