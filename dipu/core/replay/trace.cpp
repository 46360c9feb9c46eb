#include "dipu/core/replay/trace.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <stdexcept>
#include <unordered_map>

#include "dipu/core/support/text.h"

namespace dipu {
namespace {

using std::string_view;

// Removes and returns what comes before the first separator.
string_view take_until(string_view& text, string_view separators) {
  const string_view piece = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(std::min(piece.size() + 1, text.size()));
  return piece;
}

string_view take_word(string_view& line) {
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  return take_until(line, " \t");
}

std::optional<uint64_t> take_number(string_view& line) {
  const string_view word = take_word(line);
  uint64_t number = 0;
  const auto [stop, problem] = std::from_chars(word.data(), word.data() + word.size(), number);
  if (problem != std::errc() || stop != word.data() + word.size()) return std::nullopt;
  return number;
}

class Parser {
 public:
  Trace parse(string_view text) {
    while (!text.empty()) {
      ++line_number_;
      read(trim(take_until(text, "\n")));
    }
    if (trace_.calls.empty()) fail(std::max<size_t>(line_number_, 1), "the trace has no calls");
    if (!live_.empty()) {
      const auto& first =
          *std::ranges::min_element(live_, {}, [](const auto& e) { return e.second.line; });
      fail(first.second.line,
           concat("block ", first.first, " is never freed. Was the trace cut short?"));
    }
    return std::move(trace_);
  }

 private:
  struct Live {
    Trace::Call call;
    size_t line;
  };

  [[noreturn]] static void fail(size_t line, string_view problem) {
    throw std::invalid_argument(concat("line ", line, ": ", problem));
  }

  void read(string_view line) {
    if (line.starts_with(kTraceSignature)) {
      line.remove_prefix(kTraceSignature.size());
      if (parse_integer(take_until(line, ": ")) == kTraceVersion) return;
      fail(line_number_, concat("this dipu reads only version ", kTraceVersion,
                                " of the trace format. Upgrade it, or record the trace again"));
    }
    if (line.empty() || line.starts_with('#')) return;
    const string_view kind = take_word(line);
    const auto id = take_number(line);
    const uint64_t bytes = kind == "a" ? take_number(line).value_or(0) : 0;
    if (!id || !line.empty() || (kind != "f" && bytes == 0)) {
      fail(line_number_, "expected `a ID BYTES` with BYTES above 0, or `f ID`");
    }
    if (bytes > 0) {
      allocate(*id, bytes);
    } else {
      free(*id);
    }
  }

  void allocate(uint64_t id, uint64_t bytes) {
    if (spare_slots_.empty()) spare_slots_.push_back(trace_.slots++);
    const Trace::Call call{bytes, spare_slots_.back()};
    spare_slots_.pop_back();
    if (!live_.emplace(id, Live{call, line_number_}).second) {
      fail(line_number_, concat("block ", id, " is already live"));
    }
    if (bytes > UINT64_MAX - requested_) fail(line_number_, "the live blocks exceed 2^64 bytes");
    requested_ += bytes;
    trace_.peak_requested_bytes = std::max(trace_.peak_requested_bytes, requested_);
    trace_.calls.push_back(call);
  }

  void free(uint64_t id) {
    const auto node = live_.extract(id);
    if (node.empty()) fail(line_number_, concat("block ", id, " is not live"));
    const Trace::Call& call = node.mapped().call;
    requested_ -= call.bytes;
    spare_slots_.push_back(call.slot);
    trace_.calls.push_back({0, call.slot});
  }

  Trace trace_;
  std::unordered_map<uint64_t, Live> live_;
  std::vector<size_t> spare_slots_;
  uint64_t requested_ = 0;
  size_t line_number_ = 0;
};

}  // namespace

Trace parse_trace(string_view text) { return Parser().parse(text); }

}  // namespace dipu
