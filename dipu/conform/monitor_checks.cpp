// The monitor group.
#include <cstring>

#include "dipu/conform/check.h"

namespace dipu::conform {
namespace {

// No chip is outside these, but one that is read in the wrong unit mostly is.
struct Plausible {
  DipuReading reading;
  const char* name;
  uint64_t least;
  uint64_t most;
};

constexpr auto kPlausible = std::to_array<Plausible>({
    {DIPU_READING_BUSY, "BUSY, a percentage,", 0, 100},
    {DIPU_READING_MEMORY_BUSY, "MEMORY_BUSY, a percentage,", 0, 100},
    {DIPU_READING_TEMPERATURE, "TEMPERATURE, in degrees Celsius,", 0, 200},
    {DIPU_READING_POWER, "POWER, in milliwatts,", 0, 20'000'000},
    {DIPU_READING_POWER_LIMIT, "POWER_LIMIT, in milliwatts,", 1000, 20'000'000},
    {DIPU_READING_ENERGY, "ENERGY, in millijoules,", 0, INT64_MAX},
    {DIPU_READING_CLOCK, "CLOCK, in MHz,", 0, 50'000},
    {DIPU_READING_MAX_CLOCK, "MAX_CLOCK, in MHz,", 10, 50'000},
    {DIPU_READING_MEMORY_CLOCK, "MEMORY_CLOCK, in MHz,", 0, 50'000},
    {DIPU_READING_MAX_MEMORY_CLOCK, "MAX_MEMORY_CLOCK, in MHz,", 10, 50'000},
    {DIPU_READING_FAN, "FAN, a percentage,", 0, 200},  // NVML's may exceed 100.
});

int32_t monitored_cards() {
  DIPU_NEED(monitor);
  int32_t count = 0;
  const Reply reply = DIPU_ASK(monitor->card_count, &count);
  if (!reply.is_ok_or(DIPU_UNSUPPORTED)) absent(reply.message);
  if (count <= 0) wrong("monitor.card_count", concat("it gave ", count));
  return count;
}

std::optional<uint64_t> reading_of(int32_t card, int32_t reading) {
  uint64_t value = UINT64_MAX;
  const bool has_it = DIPU_ASK(monitor->read, card, reading, &value).is_ok_or(DIPU_UNSUPPORTED);
  return has_it ? std::optional(value) : std::nullopt;
}

void check_readings() {
  constexpr int32_t kOfNoRelease = 1 << 20;
  for (int32_t card = 0, count = monitored_cards(); card < count; ++card) {
    for (const auto& [reading, name, least, most] : kPlausible) {
      const uint64_t value = reading_of(card, reading).value_or(least);
      if (value < least || value > most) {
        wrong("monitor.read", concat("for card ", card, ", ", name, " is ", value));
      }
    }
    if (reading_of(card, kOfNoRelease)) wrong("monitor.read", "it read an unknown DipuReading");
  }
}

template <typename Text>
bool has_end(const Text& text) {
  return strnlen(text, sizeof(text)) < sizeof(text);
}

void check_cards() {
  const int32_t count = monitored_cards();
  for (const int32_t device : devices()) {
    int32_t card = device;
    if (table()->monitor->card_of != nullptr) DIPU_MUST(monitor->card_of, device, &card);
    if (card < 0 || card >= count) {
      wrong("monitor.card_of", concat("device ", device, " is on card ", card, " of ", count));
    }
    // A driver keeps some memory for itself.
    const uint64_t usable = info_of(device).total_memory;
    const uint64_t total = reading_of(card, DIPU_READING_TOTAL_MEMORY).value_or(usable);
    const uint64_t used = reading_of(card, DIPU_READING_USED_MEMORY).value_or(0);
    if (total < usable / 2 || used > total) {
      wrong("monitor.read", concat("card ", card, " has a TOTAL_MEMORY of ", total,
                                   " bytes and uses ", used, ", and its device has ", usable));
    }
    if (table()->monitor->card_info == nullptr) continue;
    DipuCardInfo info{.struct_size = sizeof(DipuCardInfo)};
    if (DIPU_ASK(monitor->card_info, card, &info).is_ok_or(DIPU_UNSUPPORTED) &&
        !(has_end(info.name) && has_end(info.uuid) && has_end(info.bus_id) &&
          has_end(info.driver_version))) {
      wrong("monitor.card_info", "one of its texts does not end");
    }
  }
}

void check_processes() {
  const int32_t cards = monitored_cards();
  if (table()->monitor->processes == nullptr) absent("the group has no processes");
  constexpr int64_t kUntouched = -7;
  for (int32_t card = 0; card < cards; ++card) {
    for (const size_t capacity : {0, 1, 64}) {
      std::vector<DipuProcess> listed(4096, {.pid = kUntouched});
      size_t count = 0;
      const Reply reply = DIPU_ASK(monitor->processes, card, listed.data(), capacity, &count);
      if (!reply.is_ok_or(DIPU_UNSUPPORTED)) absent(reply.message);
      const auto written =
          std::ranges::find(listed, kUntouched, &DipuProcess::pid) - listed.begin();
      if (static_cast<size_t>(written) != std::min(count, capacity)) {
        wrong("monitor.processes",
              concat("it wrote ", written, " of ", count, " into room for ", capacity));
      }
    }
  }
}

constexpr auto kMonitorChecks = std::to_array<Check>({
    {"monitor.readings", "monitor.read",
     "Each reading is in its unit or DIPU_UNSUPPORTED, even before `device_count`.",
     check_readings},
    {"monitor.cards", "monitor.card_of",
     "Each device is on a card that is counted, and whose memory in bytes holds the device's.",
     check_cards},
    {"monitor.processes", "monitor.processes",
     "It counts all processes, and writes no more than `capacity`.", check_processes},
    {"monitor.threads", "monitor.read", "Any thread may call, several at once.",
     [] {
       monitored_cards();
       on_threads([](int) { check_readings(); });
     }},
});

}  // namespace

std::span<const Check> monitor_checks() { return kMonitorChecks; }

}  // namespace dipu::conform
