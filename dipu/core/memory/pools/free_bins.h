#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "dipu/core/memory/base/chunk.h"
#include "dipu/core/memory/base/sizes.h"

namespace dipu {

// Free chunks by size. Their number does not change the time that an operation takes.
//
// Each power of two is cut into 64 bins, and two levels of bitmaps find the next one that is not
// empty. For a best fit, bins are kept in order of size and then address, for as long as that is
// cheap. Real workloads stay well within the limits below; past them, the newest chunk comes first.
class FreeBins {
  static constexpr unsigned kBinsPerLevel = 64;
  static constexpr unsigned kLevels = 40;
  static constexpr uint32_t kLongestOrderedBin = 64;
  static constexpr uint32_t kMostOrderedChunks = 512;

 public:
  // For a chunk to use only when no other fits.
  static constexpr unsigned kLastResort = (kLevels - 1) * kBinsPerLevel;

  enum class Order : uint8_t { kBestFit, kNewestFirst };

  explicit FreeBins(Order order)
      : ordered_count_(order == Order::kBestFit ? kMostOrderedChunks : 0) {}

  static unsigned bin_of(size_t size) {
    const size_t granules = size / kGranule;
    const auto shift = static_cast<unsigned>(std::bit_width(granules | kBinsPerLevel)) - 7;
    return (shift * kBinsPerLevel) + static_cast<unsigned>(granules >> shift);
  }

  // Null only if no chunk is large enough: before it gives up, it walks the request's whole bin.
  [[nodiscard]] Chunk* find(size_t size) const {
    const unsigned own = bin_of(size);
    unsigned level = own / kBinsPerLevel;
    uint64_t bins = filled_bins_[level] >> (own % kBinsPerLevel);
    if ((bins & 1) != 0) {
      if (heads_[own]->size >= size) return heads_[own];
      if (Chunk* chunk = is_ordered(own) ? first_fit(own, size) : nullptr) return chunk;
      --bins;
    }
    if (bins != 0) return heads_[own + std::countr_zero(bins)];
    if (const uint64_t levels = filled_levels_ >> ++level; levels != 0) {
      level += std::countr_zero(levels);
      Chunk* chunk = heads_[(level * kBinsPerLevel) + std::countr_zero(filled_bins_[level])];
      if (chunk->size >= size) return chunk;  // The last resort may be too small.
    }
    return first_fit(own, size);
  }

  void insert(Chunk* chunk, unsigned bin) noexcept {
    chunk->bin = static_cast<uint16_t>(bin);
    Chunk* previous = nullptr;
    Chunk* next = heads_[bin];
    ++lengths_[bin];
    ++count_;
    if (next != nullptr && is_ordered(bin)) {
      for (; next != nullptr && comes_before(next, chunk); next = next->next) previous = next;
    }
    chunk->previous = previous;
    chunk->next = next;
    (previous != nullptr ? previous->next : heads_[bin]) = chunk;
    if (next != nullptr) next->previous = chunk;
    filled_bins_[bin / kBinsPerLevel] |= bit(bin % kBinsPerLevel);
    filled_levels_ |= bit(bin / kBinsPerLevel);
  }

  void remove(Chunk* chunk) noexcept {
    const unsigned bin = chunk->bin;
    --count_;
    if (--lengths_[bin] == 0) {
      heads_[bin] = nullptr;
      const unsigned level = bin / kBinsPerLevel;
      filled_bins_[level] &= ~bit(bin % kBinsPerLevel);
      filled_levels_ &= ~(static_cast<uint64_t>(filled_bins_[level] == 0) << level);
      return;
    }
    (chunk->previous != nullptr ? chunk->previous->next : heads_[bin]) = chunk->next;
    if (chunk->next != nullptr) chunk->next->previous = chunk->previous;
  }

  // For a chunk in the bins whose size has changed.
  void move(Chunk* chunk, unsigned bin) noexcept {
    if (bin == chunk->bin && lengths_[bin] == 1) return;
    remove(chunk);
    insert(chunk, bin);
  }

  // Visits the chunks of about `size` or more, smallest first, until `visit` returns false.
  template <typename Visit>
  void visit_from(size_t size, Visit visit) const {
    for (unsigned bin = bin_of(size); bin <= kLastResort; ++bin) {
      for (Chunk* chunk = heads_[bin]; chunk != nullptr; chunk = chunk->next) {
        if (!visit(chunk)) return;
      }
    }
  }

 private:
  static uint64_t bit(unsigned position) { return uint64_t{1} << position; }

  [[nodiscard]] Chunk* first_fit(unsigned bin, size_t size) const {
    Chunk* chunk = heads_[bin];
    while (chunk != nullptr && chunk->size < size) chunk = chunk->next;
    return chunk;
  }

  [[nodiscard]] bool is_ordered(unsigned bin) const {
    return count_ <= ordered_count_ && lengths_[bin] <= kLongestOrderedBin;
  }

  static bool comes_before(const Chunk* one, const Chunk* other) {
    return one->size != other->size ? one->size < other->size : one->address < other->address;
  }

  uint32_t ordered_count_;
  uint32_t count_ = 0;
  uint64_t filled_levels_ = 0;
  std::array<uint64_t, kLevels> filled_bins_{};
  std::array<Chunk*, kLastResort + 1> heads_{};
  std::array<uint32_t, kLastResort + 1> lengths_{};
};

}  // namespace dipu
