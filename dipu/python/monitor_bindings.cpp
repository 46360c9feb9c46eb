// What monitors read of the cards. A sensor can be slow, so each call releases the GIL.
#include "dipu/core/runtime/monitor.h"
#include "dipu/core/runtime/process_list.h"
#include "dipu/core/runtime/visible_devices.h"
#include "dipu/python/bindings.h"

namespace dipu::python {
namespace {

using namespace py::literals;

py::dict describe_card(int card) {
  const DipuCardInfo info = [&] {
    const py::gil_scoped_release unlocked;
    return card_info(card);
  }();
  return py::dict("name"_a = decode(info.name), "uuid"_a = decode(info.uuid),
                  "bus_id"_a = decode(info.bus_id),
                  "driver_version"_a = decode(info.driver_version));
}

std::vector<int> visible_cards() {
  std::vector<int> cards = peek_ordinals();
  for (int& each : cards) each = card_of(each);
  return cards;
}

using ProcessRows = std::vector<std::pair<int64_t, std::optional<uint64_t>>>;

std::optional<ProcessRows> card_processes(int card) {
  const auto processes = processes_on(card);
  if (!processes) return std::nullopt;
  ProcessRows rows;
  for (const auto& [pid, bytes] : *processes) {
    rows.emplace_back(pid, bytes != DIPU_UNKNOWN_BYTES ? std::optional(bytes) : std::nullopt);
  }
  return rows;
}

std::vector<std::tuple<int, int64_t, uint64_t>> announced_rows() {
  std::vector<std::tuple<int, int64_t, uint64_t>> rows;
  for (const auto& [card, pid, bytes] : announced_memory()) rows.emplace_back(card, pid, bytes);
  return rows;
}

}  // namespace

void bind_monitor(py::module_& module) {
  py::enum_<DipuReading>(module, "Reading")
      .value("TOTAL_MEMORY", DIPU_READING_TOTAL_MEMORY)
      .value("USED_MEMORY", DIPU_READING_USED_MEMORY)
      .value("BUSY", DIPU_READING_BUSY)
      .value("MEMORY_BUSY", DIPU_READING_MEMORY_BUSY)
      .value("TEMPERATURE", DIPU_READING_TEMPERATURE)
      .value("POWER", DIPU_READING_POWER)
      .value("POWER_LIMIT", DIPU_READING_POWER_LIMIT)
      .value("ENERGY", DIPU_READING_ENERGY)
      .value("CLOCK", DIPU_READING_CLOCK)
      .value("MAX_CLOCK", DIPU_READING_MAX_CLOCK)
      .value("MEMORY_CLOCK", DIPU_READING_MEMORY_CLOCK)
      .value("MAX_MEMORY_CLOCK", DIPU_READING_MAX_MEMORY_CLOCK)
      .value("FAN", DIPU_READING_FAN);
  module.def("card_count", card_count, Unlocked());
  module.def("visible_cards", visible_cards, Unlocked());
  module.def("describe_card", describe_card);
  module.def("card_uuid", [](int card) { return decode(card_uuid(card)); });
  module.def("read_card", read_card, Unlocked());
  module.def("card_processes", card_processes, Unlocked());
  module.def("announced_memory", announced_rows, Unlocked());
}

}  // namespace dipu::python
