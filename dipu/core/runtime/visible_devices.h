#pragma once

#include <string>
#include <vector>

namespace dipu {

// How many devices the vendor has, hidden ones included. The first call starts its driver.
int vendor_device_count();

// The vendor's number for each of the program's devices. As `peek_device_count`, it fixes nothing.
std::vector<int> peek_ordinals();

struct VisibleDevices {
  std::vector<int> ordinals;  // The vendor's number for each of the program's devices.
  std::string complaint;      // Why part of the list was dropped, unless that was clearly meant.
};

// Applies CUDA_VISIBLE_DEVICES (null if unset) by CUDA's rules: the list ends before its first
// invalid entry, and a repeated entry hides every device.
VisibleDevices select_visible_devices(const char* list, int vendor_count);

}  // namespace dipu
