#include "dipu/core/memory/base/statistics.h"

#include <algorithm>

namespace dipu {
namespace {

auto gauges_of(Statistics& all) {
  return std::array{&all.blocks,           &all.block_bytes,    &all.parked_blocks,
                    &all.parked_bytes,     &all.active_blocks,  &all.active_bytes,
                    &all.requested_bytes,  &all.split_blocks,   &all.split_bytes,
                    &all.segments,         &all.reserved_bytes, &all.oversize_blocks,
                    &all.oversize_segments};
}

}  // namespace

Stat Gauge::all() const {
  return {current(), both_.peak, small().allocated + large().allocated,
          small().freed + large().freed};
}

void Gauge::Level::follow(const Level& main, const Level& waiting) {
  const int64_t sum = main.current() + waiting.current();
  peak = std::max({peak, main.peak, sum});
  below_peak = peak - sum;
}

void Gauge::follow(const Gauge& main, const Gauge& waiting) {
  for (size_t i = 0; i < sides_.size(); ++i) {
    sides_[i].level.follow(main.sides_[i].level, waiting.sides_[i].level);
    sides_[i].added = main.sides_[i].added;
  }
  both_.follow(main.both_, waiting.both_);
}

void Gauge::reset_peak() {
  for (Side& side : sides_) side.level.reset_peak();
  both_.reset_peak();
}

void Gauge::reset_accumulated() {
  for (Side& side : sides_) {
    side.added = 0;
    side.at_reset = side.level.current();
  }
}

void CallTimes::add(std::chrono::steady_clock::duration time) {
  const int64_t micros = std::chrono::duration_cast<std::chrono::microseconds>(time).count();
  shortest = count == 0 ? micros : std::min(shortest, micros);
  longest = std::max(longest, micros);
  total += micros;
  ++count;
}

void Statistics::update_active() {
  active_blocks.follow(blocks, parked_blocks);
  active_bytes.follow(block_bytes, parked_bytes);
}

void Statistics::reset_peaks() {
  update_active();
  for (Gauge* gauge : gauges_of(*this)) gauge->reset_peak();
  for (auto& [pool, gauge] : reserved_by_private_pool) gauge.reset_peak();
}

void Statistics::reset_accumulated() {
  update_active();
  for (Gauge* gauge : gauges_of(*this)) gauge->reset_accumulated();
  for (auto& [pool, gauge] : reserved_by_private_pool) gauge.reset_accumulated();
  device_mallocs = device_frees = {};
  pages_moved = retries = out_of_memory_errors = drains = backlog_sleeps = 0;
}

}  // namespace dipu
