// The machine's cards, as a monitor sees them: all of them, whatever CUDA_VISIBLE_DEVICES says.
//
// Without the vendor's monitor group, each of its devices is a card, and asking starts its driver.
// No function here opens a device or waits for one. Failures throw DeviceError.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dipu/vendor.h"

namespace dipu {

int card_count();
// `ordinal` is the vendor's number for a device. It stands in if the vendor cannot say.
int card_of(int ordinal);

// For these, `card` is below `card_count()`.
DipuCardInfo card_info(int card);
// Empty if the vendor has none. Unlike `card_info`, it never opens a device.
std::string card_uuid(int card);
// None if the card has no such reading.
std::optional<uint64_t> read_card(int card, DipuReading reading);
// None if the vendor cannot list them. process_list.h has dipu's own.
std::optional<std::vector<DipuProcess>> processes_on(int card);

}  // namespace dipu
