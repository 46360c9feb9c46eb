// How dipu's processes learn of each other's memory, where the vendor cannot list them.
//
// A process binds a socket in Linux's abstract namespace for each device that it has used, and puts
// the figures in the socket's name. Every user can read those names and none can remove another's,
// and the kernel drops them however the process ends. Nothing listens on the sockets.
#pragma once

#include <vector>

#include "dipu/core/runtime/device.h"

namespace dipu {

// Says that this process now holds `bytes` of the device, which others see rounded up to MiB. It
// does nothing for a device that is not the process's own, and gives up quietly without sockets.
void announce_memory(const Device& device, size_t bytes) noexcept;

struct AnnouncedMemory {
  int card = 0;
  int64_t pid = 0;
  uint64_t bytes = 0;
};

// Of the processes that use this vendor and count their ids as this one does, this one included.
std::vector<AnnouncedMemory> announced_memory();

}  // namespace dipu
