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

}  // namespace dipu::backend
