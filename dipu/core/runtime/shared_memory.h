#pragma once

#include "dipu/core/runtime/device.h"

namespace dipu {

// Maps what another process exported. The vendor may have to wait for that process, so this is a
// wait like any other: if it is interrupted, the mapping is closed whenever it arrives.
[[nodiscard]] void* open_shared_memory(const Device& device, const DipuExportHandle& handle,
                                       size_t bytes);

}  // namespace dipu
