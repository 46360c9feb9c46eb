// The device's random generators. Their state is CUDA's: a 64-bit seed and a 64-bit offset.
#pragma once

#include <ATen/core/Generator.h>

#include <cstdint>
#include <optional>

#include "dipu/core/runtime/device.h"

namespace dipu::backend {

// What one random op draws from. The pair alone determines its numbers.
struct RandomDraw {
  uint64_t seed = 0;
  uint64_t offset = 0;
};

// -1 is the current device.
const at::Generator& default_generator(c10::DeviceIndex index);
at::Generator new_generator(c10::DeviceIndex index);

// Takes the next offset of `generator`, or of the device's default one.
RandomDraw reserve_draw(const std::optional<at::Generator>& generator, const Device& device);

// A CPU generator whose whole state comes from the pair. Seeding one the usual way keeps only 32
// bits, which would repeat draws within a training run.
at::Generator cpu_generator_for(RandomDraw draw);

// The rest is for graphs, so that each replay draws as the eager program would.

// A generator for the state that this one has now, whatever `graphsafe_set_state` gives it later.
at::Generator share_state(const at::Generator& generator);
bool have_one_state(const at::Generator& one, const at::Generator& other);

// Takes `words` of offset at once, and returns the first.
RandomDraw reserve_words(const at::Generator& generator, uint64_t words);

// While it lives, the ops of this thread get `draw`, and no generator advances.
class FixedDraw {
 public:
  explicit FixedDraw(RandomDraw draw);
  ~FixedDraw();
  FixedDraw(const FixedDraw&) = delete;
  FixedDraw& operator=(const FixedDraw&) = delete;

 private:
  std::optional<RandomDraw> outer_;
};

}  // namespace dipu::backend
