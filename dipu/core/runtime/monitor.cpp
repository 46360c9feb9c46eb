#include "dipu/core/runtime/monitor.h"

#include <cstdio>

#include "dipu/core/runtime/process.h"
#include "dipu/core/runtime/visible_devices.h"
#include "dipu/core/support/error.h"

namespace dipu {
namespace {

struct Monitor {
  const DipuMonitorGroup* group = nullptr;  // Null if it counts as absent.
  int32_t cards = 0;
};

const Monitor& monitor() {
  static const Monitor found = [] {
    Monitor given{vendor()->monitor};
    const bool works =
        given.group != nullptr &&
        vendor().call_if_supported("count its cards", given.group->card_count, &given.cards);
    return works ? given : Monitor{};
  }();
  return found;
}

DipuDeviceInfo info_from_driver(int ordinal) {
  if (is_retired())
    throw DeviceError(DIPU_INVALID, "CUDA error: this process cannot use the driver");
  return Device(vendor(), ordinal, ordinal).query_info();
}

template <typename Text>
void terminate_text(Text& text) {
  text[sizeof(text) - 1] = '\0';
}

}  // namespace

int card_count() { return monitor().group != nullptr ? monitor().cards : vendor_device_count(); }

int card_of(int ordinal) {
  if (vendor()->monitor == nullptr || vendor()->monitor->card_of == nullptr) return ordinal;
  try {
    int32_t card = ordinal;
    DipuError ignored;
    const DipuMonitorGroup* group = monitor().group;
    return group != nullptr && group->card_of(ordinal, &card, &ignored) == DIPU_OK ? card : ordinal;
  } catch (const DeviceError&) {
    return ordinal;
  }
}

DipuCardInfo card_info(int card) {
  DipuCardInfo info{.struct_size = sizeof(DipuCardInfo)};
  const DipuMonitorGroup* group = monitor().group;
  const DipuDeviceInfo device = group == nullptr ? info_from_driver(card) : DipuDeviceInfo{};
  (void)std::snprintf(info.name, sizeof(info.name), "%s",
                      group == nullptr ? device.name : vendor()->name);
  if (group != nullptr && group->card_info != nullptr) {
    (void)vendor().call_if_supported("describe a card", group->card_info, card, &info);
  }
  terminate_text(info.name);
  terminate_text(info.uuid);
  terminate_text(info.bus_id);
  terminate_text(info.driver_version);
  return info;
}

std::string card_uuid(int card) { return monitor().group != nullptr ? card_info(card).uuid : ""; }

std::optional<uint64_t> read_card(int card, DipuReading reading) {
  if (const DipuMonitorGroup* group = monitor().group) {
    uint64_t value = 0;
    if (vendor().call_if_supported("read a card", group->read, card, reading, &value)) return value;
    return std::nullopt;
  }
  if (reading != DIPU_READING_TOTAL_MEMORY && reading != DIPU_READING_USED_MEMORY) {
    return std::nullopt;
  }
  const DipuDeviceInfo info = info_from_driver(card);
  if (reading == DIPU_READING_TOTAL_MEMORY) return info.total_memory;
  if (info.free_memory > info.total_memory) return std::nullopt;
  return info.total_memory - info.free_memory;
}

std::optional<std::vector<DipuProcess>> processes_on(int card) {
  const DipuMonitorGroup* group = monitor().group;
  if (group == nullptr || group->processes == nullptr) return std::nullopt;
  constexpr size_t kRoomToGrow = 16;
  std::vector<DipuProcess> processes;
  size_t count = 0;
  do {
    processes.resize(count + kRoomToGrow);
    if (!vendor().call_if_supported("list a card's processes", group->processes, card,
                                    processes.data(), processes.size(), &count)) {
      return std::nullopt;
    }
  } while (count > processes.size());
  processes.resize(count);
  return processes;
}

}  // namespace dipu
