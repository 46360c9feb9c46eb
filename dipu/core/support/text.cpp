#include "dipu/core/support/text.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <iomanip>
#include <memory>
#include <numeric>

namespace dipu {
namespace {

constexpr std::string_view kSpace = " \t\r\n";
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kUnitPrefixes = "KMGT";

std::string_view trim_space(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::optional<double> bytes_per(std::string_view unit) {
  if (unit.empty() || unit == "B") return 1;
  const size_t prefix = kUnitPrefixes.find(unit.front());
  if (prefix == std::string_view::npos) return std::nullopt;
  unit.remove_prefix(1);
  if (unit.empty() || unit == "I" || unit == "IB") return std::pow(1024.0, prefix + 1);
  if (unit == "B") return std::pow(1000.0, prefix + 1);
  return std::nullopt;
}

}  // namespace

std::string_view trim(std::string_view text) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  text = trim_space(text);
  if (text.size() >= 2 && (text.front() == '"' || text.front() == '\'') &&
      text.find(text.front(), 1) == text.size() - 1) {
    text = trim_space(text.substr(1, text.size() - 2));
  }
  return text;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    pieces.push_back(trim(text.substr(start, end - start)));
    start = end + 1;
  }
  return pieces;
}

std::string to_upper(std::string_view text) {
  std::string upper(text);
  for (char& letter : upper) {
    letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  }
  return upper;
}

std::optional<int64_t> parse_integer(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  int64_t value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, problem] = std::from_chars(std::to_address(text.begin()), end, value);
  if (problem != std::errc() || stop != end) return std::nullopt;
  return value;
}

std::optional<int64_t> parse_bytes(std::string_view text) {
  double amount = 0;
  const char* end = text.data() + text.size();
  const auto [stop, problem] =
      std::from_chars(std::to_address(text.begin()), end, amount, std::chars_format::fixed);
  if (problem != std::errc()) return std::nullopt;
  const auto scale = bytes_per(to_upper(trim_space({stop, end})));
  if (!scale) return std::nullopt;
  const double bytes = amount * *scale;
  if (std::isnan(bytes) || bytes < 0 || bytes >= 0x1p63) return std::nullopt;
  return std::llround(bytes);
}

std::string format_bytes(uint64_t bytes) {
  if (bytes < 1024) return concat(bytes, " bytes");
  double amount = static_cast<double>(bytes) / 1024;
  size_t prefix = 0;
  for (; amount >= 1024 && prefix + 1 < kUnitPrefixes.size(); ++prefix) amount /= 1024;
  return concat(std::fixed, std::setprecision(1), amount, ' ', kUnitPrefixes[prefix], "iB");
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

void notice(std::string_view message) {
  const std::string line = concat("dipu: ", message, '\n');
  (void)std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace dipu
