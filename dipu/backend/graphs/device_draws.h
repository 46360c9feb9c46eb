#pragma once

#include <c10/core/Allocator.h>

#include <span>
#include <vector>

#include "dipu/backend/graphs/recording.h"
#include "dipu/backend/launch/capture.h"

namespace dipu::backend {

// The seeds and offsets that the kernels of native graphs read from device memory. They lie outside
// the graph's pool, where a temporary could overwrite them.
class DeviceDraws {
 public:
  // Its memory is allocated on `origin`, with room for `expected` draws at a time.
  DeviceDraws(Stream& origin, size_t expected);

  [[nodiscard]] size_t size() const { return draws_.size(); }
  // `seed_shift` tells the draws of one call apart. Adding the last one again gives the same place.
  DrawAddresses add(const CapturedDraw& draw, uint64_t seed_shift, PrepareDraw prepare);
  void keep_first(size_t count) { draws_.resize(count); }

  // Queues the copy of one replay's numbers. `firsts` is as `reserve_draws` gives it.
  void upload(std::span<const RandomDraw> firsts, Stream& stream) const;
  void record_use_on(Stream& stream) const;

 private:
  struct Draw {
    const CapturedDraw* captured = nullptr;
    uint64_t seed_shift = 0;
    PrepareDraw prepare = nullptr;

    bool operator==(const Draw& other) const = default;
  };

  Stream* origin_;
  size_t draws_per_block_;
  size_t word_bytes_;  // With the device's padding and alignment.
  std::vector<Draw> draws_;
  std::vector<c10::DataPtr> blocks_;
};

}  // namespace dipu::backend
