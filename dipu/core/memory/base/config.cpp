#include "dipu/core/memory/base/config.h"

#include <array>
#include <bit>
#include <cstdlib>
#include <stdexcept>

#include "dipu/core/settings/settings.h"
#include "dipu/core/support/text.h"

namespace dipu {

std::string_view name_of(Algorithm algorithm) {
  constexpr std::array kNames = {"TORCH", "BF", "BS", "RAW"};
  return kNames[static_cast<size_t>(algorithm)];
}

AllocatorConfig tuning_from(const Settings& settings) {
  AllocatorConfig config;
  config.bf_largest_step = settings["DIPU_MAX_EXTEND_SIZE"].number * kMiB;
  config.bs_granule = settings["DIPU_BS_ALLOCATOR_MIN_ALLOCATE_SIZE"].number;
  config.bs_rounds_to_power_of_two = settings.is_on("DIPU_BS_MORE_ADAPTABLE");
  config.backlog_length = settings["DIPU_MAX_ASYNC_RESOURCE_POOL_LENGTH"].number;
  if (!std::has_single_bit(config.bs_granule)) {
    throw std::invalid_argument(concat("DIPU_BS_ALLOCATOR_MIN_ALLOCATE_SIZE='", config.bs_granule,
                                       "' is not valid. It takes a power of two, such as ",
                                       std::bit_ceil(config.bs_granule), '.'));
  }
  return config;
}

AllocatorOptions options_from(const Settings& settings) {
  constexpr std::string_view kOwnName = "DIPU_TORCH_ALLOCATOR_CONF";
  if (settings[kOwnName].is_set) return parse_allocator_options(settings[kOwnName].text, kOwnName);
  for (const char* name :
       {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "PYTORCH_NPU_ALLOC_CONF"}) {
    const char* text = std::getenv(name);
    if (text != nullptr && !trim(text).empty()) return parse_allocator_options(text, name);
  }
  return {};
}

}  // namespace dipu
