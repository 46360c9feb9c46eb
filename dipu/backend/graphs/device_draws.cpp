#include "dipu/backend/graphs/device_draws.h"

#include <cstring>

#include "dipu/backend/memory/allocator_bridge.h"
#include "dipu/core/memory/base/sizes.h"
#include "dipu/core/runtime/transfer.h"

namespace dipu::backend {

DeviceDraws::DeviceDraws(Stream& origin, size_t expected)
    : origin_(&origin),
      draws_per_block_(std::max<size_t>(expected, 1)),
      word_bytes_(round_up(sizeof(uint64_t) + origin.device().info().padding,
                           origin.device().info().alignment)) {}

DrawAddresses DeviceDraws::add(const CapturedDraw& draw, uint64_t seed_shift, PrepareDraw prepare) {
  const Draw added{&draw, seed_shift, prepare};
  if (draws_.empty() || draws_.back() != added) {
    if (draws_.size() == blocks_.size() * draws_per_block_) {
      blocks_.push_back(allocate_on(*origin_, draws_per_block_ * 2 * word_bytes_));
    }
    draws_.push_back(added);
  }
  const size_t place = draws_.size() - 1;
  char* seed = static_cast<char*>(blocks_[place / draws_per_block_].get()) +
               (place % draws_per_block_ * 2 * word_bytes_);
  return {seed, seed + word_bytes_};
}

// Each replay has pinned memory of its own, since the last one's copy may still be queued.
void DeviceDraws::upload(std::span<const RandomDraw> firsts, Stream& stream) const {
  if (draws_.empty()) return;
  const size_t draw_bytes = 2 * word_bytes_;
  const c10::DataPtr pinned = pinned_memory()->allocate(draws_.size() * draw_bytes);
  char* const words = static_cast<char*>(pinned.get());
  for (size_t i = 0; i < draws_.size(); ++i) {
    auto [seed, offset] = draw_of_replay(*draws_[i].captured, firsts);
    seed += draws_[i].seed_shift;
    if (draws_[i].prepare != nullptr) draws_[i].prepare(&seed, &offset);
    std::memcpy(words + (i * draw_bytes), &seed, sizeof(seed));
    std::memcpy(words + (i * draw_bytes) + word_bytes_, &offset, sizeof(offset));
  }
  record_use(pinned, stream);
  for (size_t first = 0; first < draws_.size(); first += draws_per_block_) {
    const size_t count = std::min(draws_per_block_, draws_.size() - first);
    copy_queued(stream, DIPU_COPY_HOST_TO_DEVICE, blocks_[first / draws_per_block_].get(),
                words + (first * draw_bytes), count * draw_bytes);
  }
}

void DeviceDraws::record_use_on(Stream& stream) const {
  for (const c10::DataPtr& block : blocks_) record_use(block, stream);
}

}  // namespace dipu::backend
